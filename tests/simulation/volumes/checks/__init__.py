"""What must be true of every story of volumes. To add a check, list it below."""

from tests.simulation.checks import calls
from tests.simulation.volumes.checks import (
    answers,
    copies,
    data,
    deleting,
    growing,
    making,
    queue,
    refusals,
    sets,
)

OF_HISTORY = (
    calls.check_use_of_ec2,
    answers.check_claims,
    answers.check_jobs,
    answers.check_pauses,
    refusals.check_refusals,
    data.check_last_copies,
    data.check_what_claims_are_given,
    growing.check_growth,
    making.check_asked_for_once,
    making.check_leaks,
    making.check_blank_volumes,
    making.check_count,
    making.check_limits,
    queue.check_queued_when_asked,
    queue.check_order,
    queue.check_served,
    queue.check_lapses,
    queue.check_releases,
    copies.check_one_live_copy,
    copies.check_no_write_is_lost,
    copies.check_detaches,
    sets.check_claims,
    sets.check_replaced_whole,
    sets.check_half_restored,
    deleting.check_volumes,
    deleting.check_snapshots,
)
