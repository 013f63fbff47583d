"""A stopped instance is down only if it cannot have the volume mounted in saved memory."""

import asyncio
import json

import pytest

from attachsvc.service.store import schema
from tests.support.ec2sim import GUEST_STOP, SPOT_STOP
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)

TAGS = {"app": "db"}
MOVES = {
    "takeover": lambda world, volume, old, new: world.attach(volume, new, takeover=True),
    "claim": lambda world, volume, old, new: world.claim("db", new, TAGS, takeover=True),
    "detach": lambda world, volume, old, new: world.detach(volume, old),
}


async def mounted(world, **instance):
    old, new = world.ec2.add_instance(**instance), world.ec2.add_instance()
    volume = world.ec2.add_volume(tags=TAGS)
    await world.attach(volume, old)
    await world.report(old, volume)
    return volume, old, new


@pytest.mark.parametrize("seconds", [0, 20], ids=["stopped", "stopping"])
@pytest.mark.parametrize("code", [SPOT_STOP, GUEST_STOP, "Server.ScheduledStop"])
@pytest.mark.parametrize("move", MOVES)
@pytest.mark.slow
async def test_an_instance_that_may_be_hibernated_keeps_its_volume(start, move, code, seconds):
    world = await start()
    volume, old, new = await mounted(world, can_hibernate=True)
    world.ec2.stop(old, hibernate=True, code=code, seconds=seconds)

    error = await refusal(MOVES[move](world, volume, old, new))

    codes = {"takeover": "volume_in_use", "claim": "no_volume_free", "detach": "volume_mounted"}
    assert error.code == codes[move]
    assert world.sent("DetachVolume") == []


@pytest.mark.parametrize(("can_hibernate", "code"), [(True, None), (False, SPOT_STOP)])
@pytest.mark.parametrize("move", MOVES)
@pytest.mark.slow
async def test_an_instance_that_cannot_be_hibernated_gives_it_up(start, move, can_hibernate, code):
    world = await start()
    volume, old, new = await mounted(world, can_hibernate=can_hibernate)
    world.ec2.stop(old, code=code)

    await MOVES[move](world, volume, old, new)

    assert old not in world.ec2.holders(volume)


async def test_a_stop_that_0_1_0_observed_is_not_called_safe_until_it_is_read_again(start):
    world = await start(reconcile_interval=3600)
    volume, old, _ = await mounted(world)
    world.ec2.stop(old)
    await asyncio.sleep(30)
    await world.mapping(old, fresh=True)

    def store_as_released(tx):
        row = tx.run(schema.instances.select().filter_by(instance_id=old)).one()
        body = json.loads(row.body)
        del body["observed"]["can_hibernate"], body["observed"]["stop_reason"]
        tx.run(schema.instances.update().filter_by(instance_id=old).values(body=json.dumps(body)))

    world.transact(store_as_released)
    world.ec2.refuse("DescribeInstances", "UnauthorizedOperation")  # so the stored one has to do
    explained = await world.service.volumes.explain(volume)
    assert explained.attachments[0].instance_state == "possibly hibernated"
    assert explained.next_command is None

    await world.crash_and_restart()
    await world.mapping(old, fresh=True)
    assert "--takeover" in (await world.service.volumes.explain(volume)).next_command
