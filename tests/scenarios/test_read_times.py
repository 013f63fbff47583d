"""Work goes on, and only on fresh reads, however long each kind of read takes."""

import asyncio
import itertools
from random import Random

import pytest

from tests.support.jobs import IN_DB, OTHER_ZONE, JobClient, db_class

pytestmark = pytest.mark.looptime(noop_cycles=0)

VOLUMES, INSTANCES = "DescribeVolumes", "DescribeInstances"
FRESH, FRESH_IF_DOWN = 3.0, 1.0  # how long before a call its reads may have ended
PATIENCE = 300

# The shortest and the longest time of a read, in seconds. A read is given up after 10.
STEADY = [(each, each) for each in (0, 1.6, 3.2, 6.5, 9.9)]
JITTERING = [(0, 9.9), (3.1, 4.5), (7, 9.9)]
PAIRS = [*itertools.product(STEADY, STEADY), *itertools.product(JITTERING, JITTERING)]
QUICK_SAMPLE = [((3.2, 3.2), (6.5, 6.5)), ((6.5, 6.5), (3.2, 3.2)), ((0, 9.9), (0, 9.9))]
grid = pytest.mark.parametrize(
    ("volumes", "instances"),
    [pytest.param(*each, marks=() if each in QUICK_SAMPLE else pytest.mark.slow) for each in PAIRS],
    ids=lambda times: f"{times[0]}to{times[1]}",
)


class SlowEc2:
    """Delays the answers to reads, and notes how old the latest ones were at each other call."""

    def __init__(self, world, monkeypatch, volumes, instances):
        self._world, self._call, self._random = world, world.replica.call, Random(0)
        self._times = {VOLUMES: volumes, INSTANCES: instances}
        self._ended_at, self._ages = {}, []
        monkeypatch.setattr(world.replica, "call", self._slow_call)

    def age(self, read, *, at):
        """The oldest that the latest such read has been at any such call."""
        return max(ages[read] for action, ages in self._ages if action == at)

    async def _slow_call(self, action, params):
        if not action.startswith("Describe"):
            now = self._world.now()
            self._ages.append((action, {read: now - at for read, at in self._ended_at.items()}))
            return await self._call(action, params)
        reply = await self._call(action, params)
        await asyncio.sleep(self._random.uniform(*self._times.get(action, (5, 5))))
        self._ended_at[action] = self._world.now()
        return reply


async def started(start):
    world = await start(reconcile_interval=3600, classes=db_class())
    await asyncio.sleep(1)  # for the first sweeps to end
    return world


@grid
async def test_a_volume_is_attached_taken_over_and_detached(start, monkeypatch, volumes, instances):
    world = await started(start)
    ec2 = SlowEc2(world, monkeypatch, volumes, instances)
    old, new, volume = world.ec2.add_instance(), world.ec2.add_instance(), world.ec2.add_volume()

    assert (await world.attach(volume, old, wait=PATIENCE)).state == "attached"
    world.ec2.stop(old)
    await asyncio.sleep(120)
    assert (await world.attach(volume, new, takeover=True, wait=PATIENCE)).state == "attached"
    assert ec2.age(INSTANCES, at="DetachVolume") <= FRESH_IF_DOWN
    assert (await world.detach(volume, new, wait=PATIENCE)).state == "detached"

    assert len(world.sent("AttachVolume")) == len(world.sent("DetachVolume")) == 2
    assert ec2.age(VOLUMES, at="AttachVolume") <= FRESH
    assert ec2.age(INSTANCES, at="AttachVolume") <= FRESH
    assert ec2.age(VOLUMES, at="DetachVolume") <= FRESH


@grid
async def test_a_set_is_snapshotted_and_a_volume_moved(start, monkeypatch, volumes, instances):
    """The snapshot's guards read volumes and their instance, the move's volumes and snapshots."""
    world = await started(start)
    ec2, jobs = SlowEc2(world, monkeypatch, volumes, instances), JobClient(world)
    instance = world.ec2.add_instance()
    its_set = [world.ec2.add_volume(on=instance, tags=IN_DB) for _ in range(2)]

    assert (await jobs.snapshot(*its_set, wait=3000)).state == "done"
    assert (await jobs.move(world.ec2.add_volume(tags=IN_DB), OTHER_ZONE)).state == "done"

    assert ec2.age(INSTANCES, at="CreateSnapshots") <= FRESH
    for call in ("CreateSnapshots", "CreateSnapshot", "CreateVolume"):
        assert ec2.age(VOLUMES, at=call) <= FRESH


async def test_a_burst_shares_its_repeated_reads_which_end_with_it(start, monkeypatch):
    world = await started(start)
    SlowEc2(world, monkeypatch, (3.2, 3.2), (6.5, 6.5))
    pairs = [(world.ec2.add_volume(), world.ec2.add_instance()) for _ in range(30)]

    ended = await asyncio.gather(*(world.attach(*each, wait=PATIENCE) for each in pairs))

    assert {each.state for each in ended} == {"attached"}
    assert len(world.sent(INSTANCES)) < len(pairs)
    await asyncio.sleep(15)
    reads = len(world.sent("Describe"))
    await asyncio.sleep(60)
    assert len(world.sent("Describe")) == reads
