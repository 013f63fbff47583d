"""The promises hold when the database is lost, or comes back from a backup."""

import asyncio
from contextlib import closing, suppress

import pytest

from attachsvc.common.access import ANYONE
from attachsvc.service.store import backup
from attachsvc.service.store.job import jobs as stored_jobs
from attachsvc.service.store.sql.database import Database
from attachsvc.settings import sqlite_url
from tests.support.jobs import IN_DB, OTHER_ZONE, hold_up_sweeps
from tests.support.replica import Killed
from tests.support.world import refusal, wipe

pytestmark = [pytest.mark.ordinary_database, pytest.mark.looptime(noop_cycles=0)]


async def restore(world, copy):
    world.replica.kill()
    wipe(world.database)
    with closing(Database(sqlite_url(world.database.path))) as database:  # which unlocks it
        backup.restore(copy, database, world.now(), "on-call")
    await world.start()
    await world.ask(lambda it: it.fleet.resume("on-call"))


def release(world, instance):
    return world.ask(lambda it: it.claims.release(ANYONE, instance, "db", 300))


@pytest.mark.slow
async def test_a_volume_that_was_idle_in_the_backup_may_have_been_used_since(begin, tmp_path):
    world, _ = await begin(delete_after_idle="10min")
    instance = world.ec2.add_instance(tags=IN_DB)
    volume = (await world.claim("db", instance, {"pool": "cache"}, class_name="db")).volume_id
    await release(world, instance)
    await asyncio.sleep(130)
    backup.backup(world.database, tmp_path / "copy")
    await world.claim("db", instance, {"pool": "cache"})
    await asyncio.sleep(600)
    await release(world, instance)

    await restore(world, tmp_path / "copy")

    await asyncio.sleep(590)
    assert world.ec2.made_volumes() == [volume]
    await asyncio.sleep(200)
    assert world.ec2.made_volumes() == []


@pytest.mark.slow
async def test_a_move_that_ended_after_the_backup_leaves_one_live_copy(begin, tmp_path):
    world, jobs = await begin()
    tags = IN_DB | {"broker": "0", "attachsvc:set": "broker"}
    old, _ = (world.ec2.add_volume(tags=tags | {"disk": each}) for each in ("data", "log"))
    job = await jobs.move(old, wait=0)
    await world.until(lambda: world.sent("CreateVolume"))
    await world.ask(lambda it: it.fleet.pause("on-call", None))
    await asyncio.sleep(130)
    backup.backup(world.database, tmp_path / "copy")
    await world.ask(lambda it: it.fleet.resume("on-call"))
    assert (await jobs.ended(job)).state == "done"

    await restore(world, tmp_path / "copy")
    await asyncio.sleep(5)

    assert (await refusal(world.attach(old, world.ec2.add_instance()))).code == "replaced"


async def test_the_copy_of_a_move_that_was_being_undone_never_goes_live(begin, tmp_path):
    world, jobs = await begin()
    old, instance = world.ec2.add_volume(tags=IN_DB), world.ec2.add_instance()
    world.ec2.lose_reply("CreateVolume")
    world.ec2.lose_call("DeleteVolume")
    await jobs.move(old, wait=0)
    await world.until(lambda: world.sent("CreateVolume"))
    world.ec2.attach_by_hand(old, instance)
    await world.until(lambda: world.sent("DeleteVolume"))
    backup.backup(world.database, tmp_path / "copy")

    await restore(world, tmp_path / "copy")
    await asyncio.sleep(130)

    [copy], there = world.ec2.made_volumes(), world.ec2.add_instance(zone=OTHER_ZONE)
    assert (await refusal(world.attach(copy, there))).code == "replaced"
    assert (await world.ask(lambda it: it.volumes.get(old))).replaced_by is None


@pytest.mark.parametrize("terms", [{"unique": True}, {"same": "broker"}])
async def test_no_blank_volume_is_made_while_the_instance_has_its_untagged_one(begin, terms):
    world, _ = await begin()
    instance = world.ec2.add_instance(tags=IN_DB)

    def claim(**more):
        return world.claim("db", instance, {"role": "primary"}, class_name="db", **terms, **more)

    volume = (await claim()).volume_id
    world.ec2.set_tags(volume, {})
    await world.lose_database()
    await asyncio.sleep(30)

    error = await refusal(claim(prefer=volume))
    assert error.code == "no_volume_free" and volume in error.detail
    assert world.ec2.made_volumes() == [volume]
    await world.detach(volume, instance)
    await asyncio.sleep(30)
    assert (await claim(prefer=volume)).volume_id != volume


@pytest.mark.parametrize("terms", [{"unique": True}, {"same": "broker"}])
async def test_a_claim_before_the_first_sweep_does_not_get_an_outdated_copy(
    begin, terms, monkeypatch
):
    world, jobs = await begin()
    tags, instance = {"role": "primary", "broker": "0"}, world.ec2.add_instance(tags=IN_DB)
    old = world.ec2.add_volume(tags=IN_DB | tags)
    live = (await jobs.move(old)).volume_id
    left = {key: value for key, value in world.ec2.volume(live).tags.items() if key not in tags}
    world.ec2.set_tags(live, left)
    await asyncio.sleep(30)
    hold_up_sweeps(monkeypatch, 3600)
    await world.lose_database()

    error = await refusal(world.claim("db", instance, tags, class_name="db", **terms))

    assert error.code == "no_volume_free" and f"had a later copy of {old}" in error.detail


@pytest.mark.parametrize("tags", [IN_DB, {}])
@pytest.mark.parametrize("moves", [1, 2])
async def test_an_attach_by_id_before_the_first_sweep_does_not_get_an_outdated_copy(
    begin, tags, moves, monkeypatch
):
    world, jobs = await begin()
    instance, old = world.ec2.add_instance(tags=IN_DB), world.ec2.add_volume(tags=tags)
    live = (await jobs.move(old)).volume_id
    if moves == 2:  # only the lineage then ties the live copy to the first
        await jobs.move(live, world.ec2.volume(old).zone)
        await jobs.delete(live)
    await asyncio.sleep(30)
    hold_up_sweeps(monkeypatch, 100)
    await world.lose_database()

    waiting = await world.attach(old, instance, wait=10)
    error = await refusal(world.attach(old, instance))

    assert "the first sweep" in waiting.waiting_for
    assert error.code == "replaced" and world.sent("AttachVolume") == []


@pytest.mark.parametrize("kind", ["move", "restore", "change"])
async def test_no_job_before_the_first_sweep_works_on_an_outdated_copy(begin, kind, monkeypatch):
    world, jobs = await begin()
    old = world.ec2.add_volume(tags=IN_DB)
    [backup_id] = (await jobs.snapshot(old)).snapshot_ids
    live = (await jobs.move(old)).volume_id
    await asyncio.sleep(30)
    hold_up_sweeps(monkeypatch, 3600)
    await world.lose_database()
    ask = {
        "move": lambda volume: jobs.move(volume, "us-east-1c"),
        "restore": lambda volume: jobs.restore(volume, backup_id, foreign=True),
        "change": lambda volume: jobs.change(volume, size_gib=100),
    }[kind]

    error = await refusal(ask(old))

    assert error.code == "replaced" and live in error.detail and jobs.all() == []
    assert (await ask(live)).state == "done"


async def test_other_attaches_do_not_wait_for_the_first_sweep(begin, monkeypatch):
    world, jobs = await begin()
    instance = world.ec2.add_instance(tags=IN_DB)
    old, other = (world.ec2.add_volume(tags=IN_DB) for _ in range(2))
    await jobs.move(old)
    await asyncio.sleep(30)
    hold_up_sweeps(monkeypatch, 3600)
    await world.lose_database()

    assert (await world.attach(other, instance, wait=30)).state == "attached"
    assert (await world.attach(old, instance, wait=30, restore=True)).state == "attached"


async def test_a_volume_that_gets_its_group_back_before_the_call_gets_no_blank_twin(begin):
    world, _ = await begin()
    tags, instance = {"role": "primary"}, world.ec2.add_instance(tags=IN_DB)
    volume = world.ec2.add_volume(tags=tags | {"attachsvc:group": "a typo"})

    def kill_once_the_job_is_stored(writer, moment):
        if moment == "after" and writer.alive and world.transact(stored_jobs.running):
            writer.kill()

    world.on_write = kill_once_the_job_is_stored
    with suppress(Killed):
        await world.claim("db", instance, tags, class_name="db", unique=True)
    world.on_write = lambda *_: None
    world.ec2.set_tags(volume, tags | IN_DB)
    await asyncio.sleep(30)

    await world.start()

    await asyncio.sleep(60)
    assert world.sent("CreateVolume") == [] and list(world.ec2.holders(volume)) == [instance]
