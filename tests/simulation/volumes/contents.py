"""What each volume and snapshot holds, worked out from EC2's history and what callers were told.

Whoever is told that a volume is attached writes to it at once. A snapshot holds what its volume
held when it was started, and a volume begins with what its snapshot holds.
"""

from dataclasses import dataclass
from itertools import pairwise

from tests.simulation.checks.past import SLACK


@dataclass(frozen=True)
class Write:
    volume: str
    at: float
    request: object  # the claim or the attach that led to it; None after an attach by hand


class Contents:
    def __init__(self, past, seen_within):
        self._past = past
        self.writes = [*self._after_answers(), *self._by_hand(seen_within)]

    def of(self, id, at):
        """The writes that the volume or the snapshot holds at that moment, or held last."""
        born = self._past.at_birth(id)
        if id.startswith("snap-"):
            return self.of(born.volume, born.started_at)
        own = [each for each in self.writes if each.volume == id and each.at <= at]
        return [*(self.of(born.snapshot, at) if born.snapshot else ()), *own]

    def copies_of(self, write, at):
        """The volumes and the complete snapshots that exist at that moment, and hold the write."""
        past = self._past
        volumes = [each for each in past.story.volumes if past.exists(each, at)]
        taken = (past.ec2.snapshot(id, at) for id in past.made_by if id.startswith("snap-"))
        snapshots = [each.id for each in taken if each and each.state == "completed"]
        return [each for each in volumes + snapshots if write in self.of(each, at)]

    def was_undone(self, write, at):
        """Whether an admin has restored the write's volume from a snapshot that lacks it."""
        past = self._past

        def left_at(copy):
            """An abandoned volume can be written to until its restore is done."""
            abandoned = past.abandoned_by(past.job_of(copy))
            return past.live_from(copy) + SLACK if abandoned else past.made_by[copy].at

        return any(
            write in self.of(past.original(copy), left_at(copy)) and write not in self.of(copy, at)
            for copy in past.copies
            if past.job_of(copy).shown.kind == "restore" and past.live_from(copy) <= at
        )

    def _after_answers(self):
        ec2 = self._past.ec2
        for each in self._past.requests:
            if each.kind in ("claim", "attach") and each.got_its_volume:
                found = ec2.attachment(each.volume, each.instance, each.closed)
                running = ec2.instance_state(each.instance, each.closed) == "running"
                if running and found and found.state == "attached":
                    yield Write(each.volume, each.closed, each)

    def _by_hand(self, seen_within):
        """These count once a sweep has had its chance: the service knows only what it watched."""
        past, story = self._past, self._past.story
        for made in (each for each in past.notes.by_hand if each.action == "AttachVolume"):
            changes = [*past.ec2.history(made.volume, made.instance), (story.now(), None)]
            for (since, state), (until, _) in pairwise(changes):
                at = since + seen_within
                lasted = state and state.state == "attached" and at < until
                if lasted and state.attach_time == made.at and not past.could_not_read(since, at):
                    yield Write(made.volume, at, None)
