"""Claims by tag, and the grant to format."""

import asyncio
from uuid import uuid4

import pytest

from attachsvc.common.access import Caller, Role
from attachsvc.common.tags import GROUP_TAG
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)

POOL = {"pool": "cache"}
ADMIN = Caller("on-call", Role.ADMIN, token_id="1")


@pytest.mark.slow
async def test_instances_that_boot_together_each_get_their_own_volume(start):
    world = await start()
    world.ec2.lag_reads(5)
    pool = {world.ec2.add_volume(tags=POOL) for _ in range(30)}
    world.ec2.add_volume(tags=POOL, zone="us-east-1b")
    instances = [world.ec2.add_instance() for _ in range(32)]

    claims = (world.claim("cache", each, POOL) for each in instances)
    replies = await asyncio.gather(*claims, return_exceptions=True)

    won = [each for each in replies if getattr(each, "code", None) != "no_volume_free"]
    assert sorted(each.volume_id for each in won) == sorted(pool)
    assert sum("tag:pool" in str(each.params) for each in world.sent("DescribeVolumes")) <= 2
    assert (await world.claim("cache", won[0].instance_id, POOL)).volume_id == won[0].volume_id


async def test_a_claim_ends_with_its_attachment(start):
    world = await start()
    instance, claims = world.ec2.add_instance(), world.service.claims
    first, second = sorted(world.ec2.add_volume(tags=POOL) for _ in range(2))
    assert (await world.claim("c", instance, POOL, prefer=second)).volume_id == second
    assert (await refusal(world.claim("c", instance, {"a": "b"}))).code == "claim_mismatch"

    await claims.release(ADMIN, instance, "c", 60)

    assert (await claims.get(instance, "c", 0)).state == "detached"
    assert (await world.claim("c", instance, POOL)).volume_id == first
    assert (await refusal(claims.get(instance, "other", 0))).code == "attachment_not_found"


async def test_tags_are_literal(start):
    world = await start()
    instance, _ = world.ec2.add_instance(), world.ec2.add_volume(tags={"role": "pgX"})
    assert (await refusal(world.claim("c", instance, {"role": "pg*"}))).code == "no_volume_free"

    starred = world.ec2.add_volume(tags={"role": "pg*"})
    assert (await world.claim("c", instance, {"role": "pg*"})).volume_id == starred


async def test_a_restored_copy_does_not_become_a_second_primary(start):
    world = await start()
    world.ec2.add_volume(tags=POOL, on=world.ec2.add_instance())
    world.ec2.add_volume(tags=POOL)

    error = await refusal(world.claim("pg", world.ec2.add_instance(), POOL, unique=True))

    assert (error.code, error.retryable) == ("no_volume_free", False)


async def test_a_claim_takes_over_only_from_a_holder_that_is_down(start):
    world = await start()
    old, new = world.ec2.add_instance(), world.ec2.add_instance()
    volume = world.ec2.add_volume(tags=POOL, on=old)
    assert (await refusal(world.claim("pg", new, POOL, takeover=True))).holder == old

    world.ec2.stop(old)
    assert (await refusal(world.claim("pg", new, POOL))).code == "no_volume_free"
    assert (await world.claim("pg", new, POOL, takeover=True)).volume_id == volume


async def test_a_claim_moves_on_when_its_search_lagged(start):
    world = await start()
    instance, other = world.ec2.add_instance(), world.ec2.add_instance()
    taken, free = sorted(world.ec2.add_volume(tags=POOL) for _ in range(2))
    world.ec2.after(0.3, world.ec2.attach_by_hand, taken, other)

    assert (await world.claim("c", instance, POOL)).volume_id == free


async def test_a_revoked_claim_does_not_help_itself_to_the_next_volume(start):
    world = await start()
    instance, _ = world.ec2.add_instance(), [world.ec2.add_volume(tags=POOL) for _ in range(2)]
    await world.detach((await world.claim("c", instance, POOL)).volume_id, instance, override=True)

    assert (await refusal(world.claim("c", instance, POOL))).code == "revoked"


async def test_an_agent_claims_and_takes_over_only_within_its_group(start):
    world = await start()
    ci, db = {GROUP_TAG: "ci"}, {GROUP_TAG: "db"}
    instance, stranger = (
        world.ec2.add_instance(tags=ci),
        world.ec2.add_instance(tags=db, state="stopped"),
    )
    agent = Caller("agent", Role.AGENT, instance, "1")
    world.ec2.add_volume(tags=POOL | db)
    held = world.ec2.add_volume(tags=POOL | ci, on=stranger)

    claim = world.claim("c", instance, POOL, takeover=True, caller=agent)
    assert (await refusal(claim)).code == "no_volume_free"
    assert (await refusal(world.claim("c", instance, db, caller=agent))).code == "forbidden"
    assert (
        await refusal(world.attach(held, instance, takeover=True, caller=agent))
    ).code == "forbidden"

    own = world.ec2.add_volume(tags=POOL | ci)
    assert (await world.claim("c", instance, POOL, caller=agent)).volume_id == own
    world.ec2.set_tags(own, {})
    assert (await world.detach(own, instance, caller=agent)).state == "detached"


async def test_a_format_is_granted_once_and_never_after_a_filesystem_was_seen(start):
    world = await start()
    instance, volume, uuid = world.ec2.add_instance(), world.ec2.add_volume(), uuid4()

    async def why_not(uuid):
        return (await refusal(world.grant_format(volume, instance, uuid=uuid, caller=ADMIN))).detail

    assert "does not have it attached" in await why_not(uuid)
    await world.attach(volume, instance)
    await world.report(world.ec2.add_instance(), filesystems=[volume])  # none of its business
    for _ in range(2):
        assert (await world.grant_format(volume, instance, uuid=uuid)).uuid == uuid
    assert "granted already" in await why_not(uuid4())

    await world.report(instance, volume, filesystems=[volume])
    assert "seen with a filesystem" in await why_not(uuid)


@pytest.mark.parametrize("kind", [{"snapshot": True}, {"multi_attach": True}])
async def test_not_even_an_admin_formats_a_copy_or_a_shared_volume(start, kind):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume(**kind)
    await world.attach(volume, instance, shared=True)

    grant = world.grant_format(volume, instance, uuid=uuid4(), approve=True, caller=ADMIN)

    assert (await refusal(grant)).code == "format_refused"


@pytest.mark.parametrize("past", ["none", "older", "attached by others", "database lost"])
async def test_an_encrypted_volume_with_an_unknown_past_needs_an_admin(start, past):
    world = await start()
    await asyncio.sleep(5)
    instance, uuid = world.ec2.add_instance(), uuid4()
    volume = world.ec2.add_volume(encrypted=True, new=past != "older")
    if past == "attached by others":
        world.ec2.attach_by_hand(volume, other := world.ec2.add_instance())
        await world.mapping(other)
        world.ec2.detach_by_hand(volume)
    if past == "database lost":
        await asyncio.sleep(5)
        await world.lose_database()
    await world.attach(volume, instance)

    if past != "none":
        assert (
            "allow-format"
            in (await refusal(world.grant_format(volume, instance, uuid=uuid))).detail
        )
        await world.grant_format(volume, instance, approve=True, caller=ADMIN)
    assert (await world.grant_format(volume, instance, uuid=uuid)).uuid == uuid
