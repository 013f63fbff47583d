"""An EC2 that takes time, lags, throttles and fails, and that remembers what really happened.

It follows AWS's documentation and public bug reports; it has not been compared with real EC2.

    ec2 = Ec2Sim(now=loop.time, seed=7, attach_seconds=2)   # keywords set any attribute below
    instance, volume = ec2.add_instance(), ec2.add_volume()
    transport = SimTransport(ec2)                           # in process, for fast-forwarded time
    with SimServer(ec2) as server: ...                      # on server.url, for real processes
    assert ec2.data_volumes(instance) == {"/dev/xvdba": volume} and not ec2.violations

It has no timers. What is scheduled is applied, stamped with its due time, whenever the simulator
is called or inspected. One seed and one sequence of calls give one history. Any thread may use it.

Arranging (world.py): add_instance, add_volume, add_type. What is arranged has always been so, even
to a lagging read, unless `new=True`. The types are SHARED (the default), DEDICATED, MULTI_CARD, XEN
and OVERSTATED.

By hand (world.py): attach_by_hand, detach_by_hand, set_state, stop, start, terminate, vanish,
set_tags, set_delete_on_termination, delete_volume, and `after(seconds, function)` for any of them
later.

Volumes and snapshots (lifecycle.py): add_snapshot, modify_by_hand; the truth in snapshot,
snapshots, modification and made_volumes. A client token lasts 12 hours, in its own zone. Their
faults are create_seconds, modify_seconds, optimize_seconds, snapshot_seconds, delete_seconds,
volume_quota, unusable_keys (KMS keys), vanish_when_created and spoil_snapshot. The last two can
also be left to chance, as vanish and spoil_snapshot. Further limits are full_zones, rate_quota,
required_tags, undeletable_snapshots and shows_after. A dry run of a creation checks its parameters.

The guest (world.py): hold and release a disk (`busy`), hide_letter, kill_letter, unstick.

Faults (faults.py; `calm()` ends them all):
    attach_seconds, detach_seconds   a number or (low, high), (1, 4) at first; set_times per volume
    lag_reads(seconds)               each read shows a random moment up to that long ago
    lose_call, fail_before           the next `times` calls of an action do nothing
    lose_reply, fail_after, garble_reply    they work, but get no reply, a 500 or HTML
    land_late(action, seconds)       they get no reply, and are applied that much later
    refuse(action, code)             they get that error
    hang_attach, undo_attach         the next attaches stay `attaching`, or vanish
    chances = {"lose_reply": 0.1}    any of those at random; also throttle, short_page, empty_page
    outage = True                    connections are refused; or "silent", or "503"
    disrupted_zones = {ZONE}         DescribeInstances fails unless it lists ids of other zones
    disruption = "silent"            it then gets no reply, instead of a 503
    denied, revoked_keys             sets of actions, and of volumes whose KMS key is unusable
    set_bucket(action, burst, rate)  EC2's defaults at first; `buckets.clear()` removes them
    page_limit, when_full, second_spelling, device_names, detached_lingers, clock_skew, realistic

Truth (history.py), most with `at=` for a past moment: attachment, data_volumes, holders,
root_volume, instance, volume, instance_state, is_down, is_provably_down, history, calls, count,
transitions, violations.

Hooks are attributes: `ec2.on_attached = lambda volume, instance: ...`, on_detached,
`ec2.on_created = lambda volume: ...`, on_resized, `ec2.on_snapshot = lambda snapshot: ...`, and
`ec2.on_call = lambda call: ...`. They run before any read can show the change.
"""

from tests.support.ec2sim.actions import Ec2Sim
from tests.support.ec2sim.network import SimServer, SimTransport
from tests.support.ec2sim.things import (
    DEDICATED,
    GUEST_STOP,
    MULTI_CARD,
    OVERSTATED,
    SHARED,
    SPOT_STOP,
    XEN,
    ZONE,
)

__all__ = [
    "DEDICATED",
    "GUEST_STOP",
    "MULTI_CARD",
    "OVERSTATED",
    "SHARED",
    "SPOT_STOP",
    "XEN",
    "ZONE",
    "Ec2Sim",
    "SimServer",
    "SimTransport",
]
