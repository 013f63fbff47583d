"""A database that was put back behind the service's back costs no data.

Each test copies the database's rows as a disk's snapshot would, lets the world go on, and then puts
the rows back.
"""

import asyncio
import json
from contextlib import closing
from types import SimpleNamespace
from uuid import uuid4

import pytest

from attachsvc.common.access import Caller, Role
from attachsvc.service.store import backup, schema
from attachsvc.service.store.sql.database import Database
from attachsvc.settings import sqlite_url
from tests.support.attention import of_kind
from tests.support.jobs import IN_DB, OTHER_ZONE, hold_up_sweeps
from tests.support.put_back import (
    LONG,
    PRIMARY,
    claim,
    load,
    put_back,
    release,
    rows_at_every_write,
    rows_of,
)
from tests.support.world import refusal

pytestmark = [pytest.mark.slow, pytest.mark.ordinary_database, pytest.mark.looptime(noop_cycles=0)]


async def all_ended(world, jobs):
    await world.until(lambda: not any(each.running for each in jobs.all()))


def behind(world):
    return [each for each in world.events() if each.kind == "database_behind"]


@pytest.mark.parametrize("since", ["in use", "free", "old one attached", "moved on"])
@pytest.mark.parametrize("kind", ["move", "restore"])
async def test_a_job_at_any_step_neither_repeats_nor_undoes_what_it_did(begin, kind, since):
    world, jobs = await begin(max_volumes=10, delete_replaced_after="1d")
    old = await jobs.settled_volume(tags=PRIMARY)
    snapshot, seen = world.ec2.add_snapshot(old), rows_at_every_write(world)
    if kind == "move":
        live = (await jobs.move(old)).volume_id
    else:
        live = (await jobs.create(replaces=old, snapshot_id=snapshot, zone=OTHER_ZONE)).volume_id
    moments, instance = list(seen), world.ec2.add_instance(zone=OTHER_ZONE, tags=IN_DB)
    if since == "in use":
        await claim(world, instance)
    elif since == "old one attached":
        await claim(world, instance)
        await world.attach(old, world.ec2.add_instance(), restore=True)
    elif since == "moved on":
        between = (await jobs.move(live, "us-east-1a")).volume_id
        await jobs.delete(live)
        live = (await jobs.move(between)).volume_id
        await jobs.delete(between)
    calls = len(world.sent("Create") + world.sent("Delete"))

    assert len(moments) > 5
    for rows in moments:
        await put_back(world, rows)
        await all_ended(world, jobs)

        assert len(world.sent("Create") + world.sent("Delete")) == calls
        assert (await claim(world, instance)).volume_id == live
        if since in ("free", "moved on"):
            await release(world, instance)


async def test_a_move_whose_volume_may_have_changed_takes_its_snapshot_anew(begin):
    world, jobs = await begin()
    old = await jobs.settled_volume()
    world.ec2.snapshot_seconds = 60
    job = await jobs.move(old, wait=30)
    [first] = job.snapshot_ids

    await world.crash_and_restart(after=LONG)
    job = await jobs.ended(job)

    assert job.state == "done" and world.ec2.volume(job.volume_id).snapshot != first
    assert first in behind(world)[-1].detail


async def test_a_move_does_not_leave_behind_what_its_set_has_gained_since(begin):
    world, jobs = await begin()
    instance, terms = world.ec2.add_instance(tags=IN_DB), {"same": "member", "class_name": "db"}
    data = (await world.claim("db", instance, {"disk": "data"}, **terms)).volume_id
    await release(world, instance)
    world.ec2.refuse("CreateVolume", "InvalidParameterValue")
    job = await jobs.move(data, wait=0)
    await world.until(lambda: world.sent("CreateSnapshot"))
    rows = rows_of(world)
    assert (await jobs.ended(job)).state == "failed"
    await world.claim("db", instance, {"disk": "data"}, **terms)
    log = (await world.claim("log", instance, {"disk": "log"}, **terms)).volume_id
    await release(world, instance)

    await put_back(world, rows)
    job = await jobs.ended(job)

    assert job.error.code == "superseded" and log in job.error.detail
    assert world.ec2.made_volumes() == [data, log]


async def test_a_restore_that_has_made_nothing_is_not_carried_out_after_the_gap(begin):
    world, jobs = await begin()
    old = await jobs.settled_volume()
    world.ec2.lose_call("CreateVolume")
    job = await jobs.create(replaces=old, snapshot_id=world.ec2.add_snapshot(old), wait=0)
    await world.until(lambda: len(world.sent("CreateVolume")) == 2)

    await world.crash_and_restart(after=LONG)

    assert (await jobs.ended(job)).error.code == "expired" and world.ec2.made_volumes() == [old]


async def test_a_claims_creation_finds_the_volume_that_it_made(begin):
    world, jobs = await begin()
    instance, seen = world.ec2.add_instance(tags=IN_DB), rows_at_every_write(world)
    volume = (await claim(world, instance)).volume_id

    for rows in list(seen):
        await put_back(world, rows)
        await all_ended(world, jobs)

        assert (await claim(world, instance)).volume_id == volume
        assert world.ec2.made_volumes() == [volume]


async def test_a_job_that_had_ended_is_not_undone_because_its_original_is_attached(begin):
    world, jobs = await begin()
    old, seen = await jobs.settled_volume(tags=PRIMARY), rows_at_every_write(world)
    job = await jobs.move(old)
    midway = seen[len(seen) // 2]
    await world.attach(old, world.ec2.add_instance(), restore=True)

    await put_back(world, midway)

    assert (await jobs.ended(job)).replacements == {old: job.volume_id}


async def test_a_claim_that_was_released_since_does_not_get_the_volume_of_its_job(begin):
    world, _ = await begin()
    instance = world.ec2.add_instance(tags=IN_DB)
    world.ec2.create_seconds = 20
    await world.claim("db", instance, PRIMARY, unique=True, class_name="db", wait=5)
    rows = rows_of(world)
    await claim(world, instance)
    await release(world, instance)

    await put_back(world, rows)
    await asyncio.sleep(60)

    assert not world.ec2.data_volumes(instance)


async def test_a_cache_that_may_have_been_a_unique_claims_meanwhile_is_kept(begin):
    world, _ = await begin(delete_after_idle="30m")
    instance = world.ec2.add_instance(tags=IN_DB)
    volume = (await world.claim("db", instance, {"pool": "cache"}, class_name="db")).volume_id
    await release(world, instance)
    rows = rows_of(world)
    world.ec2.set_tags(volume, world.ec2.volume(volume).tags | PRIMARY)
    await asyncio.sleep(15)
    await claim(world, instance)
    await release(world, instance)

    await put_back(world, rows)
    await asyncio.sleep(2000)

    assert world.ec2.made_volumes() == [volume]


async def test_a_delete_that_had_failed_is_not_tried_again(begin):
    world, jobs = await begin()
    volume = await jobs.settled_volume()
    world.ec2.lose_call("DeleteVolume")
    job = await jobs.delete(volume, wait=0)
    await world.until(lambda: world.sent("DeleteVolume"))

    await put_back(world, rows_of(world))

    assert (await jobs.ended(job)).error.code == "expired" and world.ec2.made_volumes() == [volume]


@pytest.mark.parametrize("how", ["long ago", "a backup put in place by hand", "while it runs"])
async def test_an_old_copy_whose_use_the_database_has_lost_is_kept(begin, how, tmp_path):
    world, jobs = await begin({"shared": how == "while it runs"}, delete_replaced_after="5m")
    old, instance = await jobs.settled_volume(), world.ec2.add_instance()
    await jobs.move(old)
    rows = rows_of(world)
    if "backup" in how:
        backup.backup(world.database, tmp_path / "copy")
        with closing(Database(sqlite_url(tmp_path / "copy"))) as copy:
            rows = rows_of(SimpleNamespace(database=copy))
    await world.attach(old, instance, restore=True)
    await world.detach(old, instance)

    if how == "while it runs":
        load(world, rows)
    else:
        await put_back(world, rows, after=LONG if how == "long ago" else 1)
    await asyncio.sleep(500)

    status = await world.ask(lambda it: it.fleet.status())
    assert world.sent("Delete") == [] and [
        e.volume_id for e in of_kind(status, "kept_in_doubt")
    ] == [old]
    assert len(behind(world)) == 1


async def test_a_volume_that_was_blank_before_the_gap_is_not_known_to_be_blank_after_it(begin):
    world, jobs = await begin()
    volume, instance = await jobs.settled_volume(), world.ec2.add_instance(tags=IN_DB)
    await put_back(world, rows_of(world))
    await world.attach(volume, instance)
    agent = Caller("agent", Role.AGENT, instance)

    error = await refusal(world.grant_format(volume, instance, caller=agent, uuid=str(uuid4())))

    assert "allow-format" in error.detail


async def test_a_crash_after_a_quiet_hour_casts_no_doubt(begin):
    world, jobs = await begin(delete_replaced_after="70m")
    new = (await jobs.move(await jobs.settled_volume())).volume_id
    await asyncio.sleep(3600)

    await world.crash_and_restart(after=13 * 60)
    await asyncio.sleep(200)

    assert behind(world) == [] and world.ec2.made_volumes() == [new]


async def test_a_copy_that_is_put_in_place_by_hand_starts_paused_and_drops_its_detaches(
    begin, tmp_path
):
    world, jobs = await begin()
    volume, instance = await jobs.settled_volume(), world.ec2.add_instance()
    await world.attach(volume, instance)
    world.ec2.throttle("DetachVolume", 3)
    await world.detach(volume, instance, wait=0)
    backup.backup(world.database, tmp_path / "copy")
    with closing(Database(sqlite_url(tmp_path / "copy"))) as copy:
        rows = rows_of(SimpleNamespace(database=copy))

    await put_back(world, rows, after=1)

    assert (await world.ask(lambda it: it.fleet.status())).pause.paused
    await world.ask(lambda it: it.fleet.resume("on-call"))
    await asyncio.sleep(130)
    assert list(world.ec2.holders(volume)) == [instance]


@pytest.mark.parametrize("first_call", ["lost", "late", "answered"])
async def test_no_moment_of_a_withdrawn_attach_undoes_a_later_one(begin, first_call):
    world, _ = await begin()
    volume, instance = world.ec2.add_volume(), world.ec2.add_instance()
    if first_call == "lost":
        world.ec2.lose_call("AttachVolume")
    elif first_call == "late":
        world.ec2.land_late("AttachVolume", 60)
    await world.attach(volume, instance, wait=0)
    await world.until(lambda: world.sent("AttachVolume"))
    moments = rows_at_every_write(world)
    await world.detach(volume, instance)
    await asyncio.sleep(120)
    world.on_write = lambda *_: None
    assert (await world.attach(volume, instance)).state == "attached"
    sent = len(world.sent("DetachVolume"))

    for rows in moments:
        await put_back(world, rows)
        await asyncio.sleep(60)

    assert moments and len(world.sent("DetachVolume")) == sent
    assert world.truth(volume, instance)[0] == "attached"


async def test_an_attach_that_lands_after_the_database_was_put_back_is_still_undone(begin):
    world, _ = await begin()
    volume, instance = world.ec2.add_volume(), world.ec2.add_instance()
    world.ec2.land_late("AttachVolume", 300)
    await world.attach(volume, instance, wait=0)
    await world.until(lambda: world.sent("AttachVolume"))
    await world.detach(volume, instance)
    world.replica.kill()
    world.step_clock("host", LONG)  # after a reboot, this looks like a database that is behind
    world.reboot()
    await world.start()

    await asyncio.sleep(400)

    assert behind(world) and len(world.sent("DetachVolume")) == 1
    assert list(world.ec2.holders(volume)) == []


@pytest.mark.parametrize("rebooted", [False, True])
async def test_no_moment_of_a_refused_detach_is_carried_out_later(begin, rebooted):
    world, _ = await begin()
    volume, instance = world.ec2.add_volume(), world.ec2.add_instance()
    await world.attach(volume, instance)
    moments = rows_at_every_write(world)
    world.ec2.refuse("DetachVolume", "UnauthorizedOperation")
    await refusal(world.detach(volume, instance))
    world.on_write = lambda *_: None

    for rows in moments:
        if rebooted:
            world.reboot()
        await put_back(world, rows)
        await asyncio.sleep(LONG)
        assert (await world.get(volume, instance, wait=0)).state == "attached"

    assert len(moments) > 1 and len(world.sent("DetachVolume")) == 1
    assert (await world.detach(volume, instance)).state == "detached"


async def test_a_detach_that_had_worked_does_not_end_a_later_attachment(begin):
    world, _ = await begin({"queue_timeout": 3600})  # so the queued attach outlasts the gap
    volume, instance = world.ec2.add_volume(), world.ec2.add_instance()
    world.ec2.lose_call("AttachVolume")  # so the later attachment may be taken for this call's
    await world.attach(volume, instance, wait=600)
    await world.detach(volume, instance, wait=0)
    await world.until(lambda: world.sent("DetachVolume"))
    await world.attach(volume, instance, wait=0)
    rows = rows_of(world)
    # The moment in which the detach has worked, but is not answered since EC2's reads disagree.
    [row] = rows[schema.attachments]
    body = json.loads(row["body"])
    row["body"] = json.dumps(
        body | {"phase": "apart", "detach": body["detach"] | {"took_effect": True}}
    )
    await asyncio.sleep(60)

    await put_back(world, rows)
    await asyncio.sleep(60)

    assert len(world.sent("DetachVolume")) == 1
    assert (await world.get(volume, instance, wait=0)).state == "attached"


async def test_the_claim_that_once_had_a_volume_does_not_vouch_for_it(begin, monkeypatch):
    world, jobs = await begin()
    instance, old = world.ec2.add_instance(tags=IN_DB), world.ec2.add_volume(tags=IN_DB | PRIMARY)
    await claim(world, instance)
    rows = rows_of(world)
    await release(world, instance)
    await jobs.move(old)
    hold_up_sweeps(monkeypatch, 100)
    await put_back(world, rows)

    assert (await refusal(world.attach(old, instance))).code == "replaced"


@pytest.mark.parametrize("after", [5, 130])
async def test_a_running_replica_learns_of_a_copy_without_a_group_again(begin, after):
    world, jobs = await begin({"shared": True})
    instance, old = world.ec2.add_instance(), world.ec2.add_volume()
    await asyncio.sleep(30)
    rows = rows_of(world)
    await jobs.move(old)
    await asyncio.sleep(1260)

    load(world, rows)
    await asyncio.sleep(after)

    assert behind(world) and (await refusal(world.attach(old, instance))).code == "replaced"
