"""What must be true of every story of volumes. To add a check, list it below."""

from tests.simulation.checks import calls
from tests.simulation.volumes.checks import answers, copies, deleting, making, sets

OF_HISTORY = (
    calls.check_use_of_ec2,
    answers.check_claims,
    answers.check_jobs,
    answers.check_pauses,
    making.check_asked_for_once,
    making.check_leaks,
    making.check_blank_volumes,
    making.check_limits,
    copies.check_one_live_copy,
    copies.check_no_write_is_lost,
    copies.check_detaches,
    sets.check_claims,
    sets.check_replaced_whole,
    deleting.check_volumes,
    deleting.check_snapshots,
)
