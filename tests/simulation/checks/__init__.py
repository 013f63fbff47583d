"""What must be true of every story. It is judged by EC2's history and the callers' own notes.

A check is `def check(past)`, and raises `Broken`. To add one, list it below.
"""

from tests.simulation.checks import answers, calls, formats, groups, refusals

OF_HISTORY = (
    calls.check_use_of_ec2,
    calls.check_attaches,
    calls.check_detaches,
    answers.check_successes,
    answers.check_followed,
    answers.check_cache,
    refusals.check_refusals,
    groups.check_calls_for_agents,
    groups.check_tokens,
    formats.check_grants,
    formats.check_refusals,
)
