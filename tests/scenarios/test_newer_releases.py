"""An older replica loses nothing that a newer one stored, and does nothing on a guess."""

import asyncio
import contextlib
import json

import pytest
from sqlalchemy import select, text

from attachsvc.core.access import Role
from attachsvc.store import meta, schema, tokens
from tests.support.world import refusal

pytestmark = pytest.mark.looptime(noop_cycles=0)


def stored(world, table, **key):
    query = select(table.c.body).filter_by(**key)
    return json.loads(world.transact(lambda tx: tx.run(query).scalar_one()))


@contextlib.contextmanager
def written_by_a_newer_release(world, table, **key):
    body = stored(world, table, **key)
    yield body
    world.transact(lambda tx: tx.run(table.update().filter_by(**key).values(body=json.dumps(body))))


async def attached(world):
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume()
    await world.attach(volume, instance)
    return instance, volume


async def test_unknown_fields_of_a_record_outlive_its_changes_at_every_depth(start):
    world = await start()
    instance, volume = world.ec2.add_instance(), world.ec2.add_volume(tags={"app": "db"})
    await world.claim("db", instance, {"app": "db"})
    with written_by_a_newer_release(world, schema.attachments, volume_id=volume) as body:
        body["later"], body["claim"]["later"], body["answers"][0]["later"] = [1], 2, 3

    await world.detach(volume, instance)

    body = stored(world, schema.attachments, volume_id=volume)
    assert (body["phase"], body["later"], body["claim"]["later"]) == ("apart", [1], 2)
    assert [each.get("later") for each in body["answers"]] == [3, None]


async def test_unknown_fields_of_instances_and_histories_are_kept_and_removed_tags_are_not(start):
    world = await start()
    instance, volume = await attached(world)
    world.ec2.set_tags(instance, {"old": "tag"})
    await world.mapping(instance, fresh=True)
    await world.report(instance, volume, filesystems=[volume])
    with written_by_a_newer_release(world, schema.instances, instance_id=instance) as body:
        body["later"], body["report"]["later"] = 1, 2
    with written_by_a_newer_release(world, schema.volumes, volume_id=volume) as body:
        body |= {"later": 3, "had_filesystem": False}

    world.ec2.set_tags(instance, {})
    await world.mapping(instance, fresh=True)
    await world.report(instance, filesystems=[volume])

    body = stored(world, schema.instances, instance_id=instance)
    assert (body["later"], body["report"]["later"]) == (1, 2)
    assert (body["observed"]["tags"], body["report"]["mounted"]) == ({}, [])
    history = stored(world, schema.volumes, volume_id=volume)
    assert (history["later"], history["had_filesystem"]) == (3, True)


async def test_an_unknown_error_code_and_event_kind_are_passed_on(start):
    world = await start()
    instance, volume = await attached(world)
    with written_by_a_newer_release(world, schema.attachments, volume_id=volume) as body:
        body["error"] = {"code": "later_code", "detail": "something new"}
    world.transact(lambda tx: tx.run(schema.events.update().values(kind="later", code="later")))

    error = (await world.get(volume, instance)).error

    assert (error.code, error.status, error.retryable) == ("later_code", 409, False)
    assert {each.kind for each in (await world.service.volumes.explain(volume)).events} == {"later"}
    assert (await world.detach(volume, instance)).state == "detached"


@pytest.mark.parametrize(
    "fields",
    [
        {"phase": "later"},
        {"detach": {"actor": "bob", "cause": "later"}},
        {"call": {"action": "Later", "device": "/dev/sdf", "sent_at": 1}},
    ],
    ids=["phase", "cause", "action"],
)
async def test_a_record_with_an_unknown_value_is_left_alone_and_holds_up_no_other(start, fields):
    world = await start()
    instance, volume = await attached(world)
    with written_by_a_newer_release(world, schema.attachments, volume_id=volume) as body:
        body |= fields
    world.transact(lambda tx: tx.run(schema.attachments.update().values(active=True)))
    await world.crash_and_restart()

    assert (await refusal(world.detach(volume, instance))).code == "unavailable"
    neighbour = await world.attach(world.ec2.add_volume(), instance)
    assert world.sent("DetachVolume") == []
    world.ec2.detach_by_hand(volume)
    await asyncio.sleep(15)
    await world.service.reconciler.sweep()

    entry = await world.entry(volume, instance)
    assert (entry.state, "newer release" in entry.waiting_for) == ("uncertain", True)
    assert entry.letter != neighbour.letter
    assert stored(world, schema.attachments, volume_id=volume) == body


async def test_a_pause_with_an_unknown_field_still_holds(start):
    world = await start()
    world.transact(lambda tx: meta.put(tx, "pause", {"actor": "bob", "at": 1, "later": True}))

    assert (await world.service.fleet.status()).pause.actor == "bob"


async def test_a_token_with_an_unknown_role_lets_nobody_in_and_can_be_revoked(start):
    world = await start()
    secret, token = world.transact(lambda tx: tokens.create(tx, Role.ADMIN, actor="bob"))
    world.transact(lambda tx: tx.run(schema.tokens.update().values(role="later")))

    error = await refusal(world.ask(lambda it: it.authentication.look_up(secret)))

    assert error.code == "unauthenticated"
    assert [each.role for each in world.transact(tokens.usable)] == ["later"]
    assert world.transact(lambda tx: tokens.revoke(tx, token.id, "bob"))


async def test_a_replica_does_nothing_more_once_a_newer_release_has_migrated(start):
    world = await start()
    instance, volume = await attached(world)
    await world.service.fleet.pause("bob", None)
    await world.detach(volume, instance, wait=0)
    await world.service.fleet.resume("bob")

    def set_format(number):
        with world.database.engine.begin() as connection:
            before = connection.execute(text("SELECT version_num FROM alembic_version")).scalar()
            connection.execute(text("UPDATE alembic_version SET version_num = :n"), {"n": number})
        return before

    ours = set_format("9999")
    try:
        await asyncio.sleep(30)
        for request in (world.report(instance), world.get(volume, instance)):
            error = await refusal(request)
            assert (error.code, "format 9999" in error.detail) == ("unavailable", True)
        assert world.sent("DetachVolume") == []
    finally:
        set_format(ours)
        world.database.prepare()
