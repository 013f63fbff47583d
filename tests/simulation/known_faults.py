"""The faults that the service is known to have, which a run counts apart from its failures.

A check that finds one adds it to `past.known_faults`, and goes on. Each has a seed that shows it,
and a test that is expected to fail. To mend one, remove it here and from its check.
"""

from enum import StrEnum


class KnownFault(StrEnum):
    BLANK_AFTER_A_SETBACK = "a blank volume stands in for data that the database has forgotten"
    BLANK_AFTER_A_DELETE = "a blank volume stands in for a deleted one that has a copy left"
    SPLIT_BY_A_TAKEOVER = "a takeover splits a set whose holder comes back"
    HALF_RESTORED = "a claim gets a part of a set that a lost database left half restored"
    SPLIT_BY_AN_OLD_MOVE = "a move in a database that was put back leaves a newer volume behind"
