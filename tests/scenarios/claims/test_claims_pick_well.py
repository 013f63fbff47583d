"""What is no match for a claim, and what a claim does when EC2 refuses its volume."""

import asyncio

import pytest

from attachsvc.common.access import ANYONE
from attachsvc.service.core.claim.failures import MOST_TRIED
from attachsvc.service.store.dataset import inventory, set_aside
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)

POOL = {"pool": "cache"}


def pool_of(world, bad, good, **options):
    """The volumes with an unusable key are those that a claim comes to first."""
    volumes = sorted(world.ec2.add_volume(tags=POOL, **options) for _ in range(bad + good))
    world.ec2.revoked_keys.update(volumes[:bad])
    return volumes


def aside(world):
    found = world.transact(lambda tx: inventory.page(tx, inventory.Query(999, set_aside=True)))
    return [each.volume.id for each in found]


def attempts(world):
    return [each.params["VolumeId"] for each in world.sent("AttachVolume")]


async def claim_of(world, instance, wait=300):
    return await world.ask(lambda it: it.claims.get(instance, "c", wait))


@pytest.mark.parametrize("holder", ["own", "running", "stopped", "shutting-down"])
@pytest.mark.parametrize("unique", [False, True])
@pytest.mark.slow
async def test_a_root_volume_is_no_match_and_no_rival(start, holder, unique):
    world = await start()
    instance = world.ec2.add_instance()
    owner = instance if holder == "own" else world.ec2.add_instance(state=holder)
    world.ec2.set_tags(world.ec2.root_volume(owner), POOL)
    options = {"takeover": True, "unique": unique}

    error = await refusal(world.claim("c", instance, POOL, **options))
    assert (error.code, "other than a root volume" in error.detail) == ("no_volume_free", True)

    data = world.ec2.add_volume(tags=POOL)
    assert (await world.claim("c", instance, POOL, **options)).volume_id == data


async def test_a_volume_that_is_being_deleted_is_no_rival(start):
    world = await start()
    world.ec2.add_volume(tags=POOL, state="deleting")
    volume = world.ec2.add_volume(tags=POOL)

    assert (await world.claim("c", world.ec2.add_instance(), POOL, unique=True)).volume_id == volume


@pytest.mark.slow
async def test_a_refused_volume_is_used_last_until_an_operator_clears_it(start):
    world = await start()
    *bad, good, spare = pool_of(world, 3, 2)
    first, second, third, fourth = (world.ec2.add_instance() for _ in range(4))

    assert (await world.claim("c", first, POOL)).volume_id == good
    assert aside(world) == bad
    assert (await world.claim("c", second, POOL, prefer=bad[0])).volume_id == spare
    assert attempts(world) == [*bad, good, spare]

    world.ec2.revoked_keys.clear()
    shown = await world.ask(lambda it: it.volumes.get(bad[2]))
    assert "CustomerKeyHasBeenRevoked" in shown.set_aside.reason
    cleared = await world.ask(lambda it: it.volumes.clear_set_aside(ANYONE, bad[2]))
    assert cleared.set_aside is None
    assert (await world.claim("c", third, POOL)).volume_id == bad[2]
    assert (await world.claim("c", fourth, POOL)).volume_id == bad[0]
    assert aside(world) == bad[:2]
    kinds = [each.kind for each in world.events(volume_id=bad[2]) if "set_aside" in each.kind]
    assert kinds == ["set_aside", "set_aside_cleared"]


async def test_an_attach_that_ec2_undoes_counts_against_an_encrypted_volume(start):
    world = await start()
    first, second = pool_of(world, 0, 2, encrypted=True)
    world.ec2.undo_attach()

    assert (await world.claim("c", world.ec2.add_instance(), POOL)).volume_id == second
    assert aside(world) == [first]


@pytest.mark.parametrize("crash_after", [None, 0.1, 0.4, 0.6, 0.8, 1.0])
@pytest.mark.slow
async def test_a_claim_moves_on_with_nobody_waiting_and_across_a_crash(start, crash_after):
    world = await start()
    (bad, good), instance = pool_of(world, 1, 1), world.ec2.add_instance()
    assert (await world.claim("c", instance, POOL, wait=0)).volume_id == bad
    if crash_after:
        await asyncio.sleep(crash_after)
        await world.crash_and_restart()

    while not (now := await claim_of(world, instance, wait=0)).finished:
        assert (now.state, now.error) == ("attaching", None)
        await asyncio.sleep(0.15)

    assert (now.state, now.volume_id, aside(world)) == ("attached", good, [bad])
    assert list(world.ec2.data_volumes(instance).values()) == [good]


@pytest.mark.parametrize("after", [0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 1.1])
async def test_a_claim_that_is_released_while_it_moves_on_gets_nothing(start, after):
    world = await start()
    instance, _ = world.ec2.add_instance(), pool_of(world, 1, 1)
    await world.claim("c", instance, POOL, wait=0)
    await asyncio.sleep(after)

    await world.ask(lambda it: it.claims.release(ANYONE, instance, "c", 300))

    await asyncio.sleep(30)
    assert not world.ec2.data_volumes(instance)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("UnauthorizedOperation", "Not authorized to perform this on resource volume/vol-1"),
        ("AttachmentLimitExceeded", "Too many volumes"),
        ("EncryptedVolumesNotSupportedByInstance", "This volume cannot be attached"),
        ("InvalidParameterValue", "Invalid value for unixDevice"),
    ],
)
async def test_a_cause_that_is_not_the_volumes_ends_the_claim_at_once(start, code, message):
    world = await start()
    pool_of(world, 0, 3)
    world.ec2.refuse("AttachVolume", code, times=9, message=message)

    assert (await refusal(world.claim("c", world.ec2.add_instance(), POOL))).aws_code == code
    assert (len(attempts(world)), aside(world)) == (1, [])


@pytest.mark.parametrize("size", [3, 20])
async def test_a_pool_in_which_every_key_fails_is_not_set_aside(start, size):
    world = await start()
    pool_of(world, size, 0)

    error = await refusal(world.claim("c", world.ec2.add_instance(), POOL))

    assert (error.code, error.aws_code) == ("ec2_refused", "CustomerKeyHasBeenRevoked")
    assert (len(attempts(world)), aside(world)) == (min(size, MOST_TRIED), [])


@pytest.mark.slow
async def test_the_next_request_starts_where_one_gave_up(start):
    world = await start()
    instance, good = world.ec2.add_instance(), pool_of(world, MOST_TRIED + 2, 1)[-1]
    await refusal(world.claim("c", instance, POOL))

    assert (await world.claim("c", instance, POOL)).volume_id == good


async def test_a_unique_claim_gets_ec2s_refusal_and_sets_nothing_aside(start):
    world = await start()
    pool_of(world, 1, 0)

    error = await refusal(world.claim("c", world.ec2.add_instance(), POOL, unique=True))

    assert (error.code, aside(world)) == ("ec2_refused", [])


async def test_a_damaged_volume_is_never_claimed(start):
    world = await start()
    [volume] = pool_of(world, 0, 1)
    read = await world.ask(lambda it: it.deps.observer.volumes.read(volume))
    world.transact(lambda tx: set_aside.mark(tx, read.value, "bad superblock", damaged=True))

    error = await refusal(world.claim("c", world.ec2.add_instance(), POOL))

    assert f"set aside as damaged: {volume}" in error.detail


@pytest.mark.parametrize("repeated", [False, True])
async def test_a_claim_moves_on_although_its_failed_volume_is_asked_for_by_id(start, repeated):
    world = await start()
    instance, (bad, good) = world.ec2.add_instance(), pool_of(world, 1, 1)
    claiming = asyncio.ensure_future(world.claim("c", instance, POOL))
    await world.until(lambda: any(each.error for each in world.records()))
    if repeated:
        claiming.cancel()
        claiming = asyncio.ensure_future(world.claim("c", instance, POOL))

    await world.attach(bad, instance, wait=0)

    assert (await claiming).volume_id == good
