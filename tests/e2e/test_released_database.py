"""Every release has to open the database that each earlier one wrote. Never regenerate one."""

import asyncio
import contextlib
import json
import re
import sqlite3
import uuid
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from attachsvc import Code
from attachsvc.service.core.attachment.instance import Instance
from attachsvc.service.core.attachment.record import Record
from attachsvc.service.core.dataset.history import VolumeHistory
from attachsvc.service.core.dataset.inventory import Entry
from attachsvc.service.core.dataset.known_volume import KnownVolume
from attachsvc.service.core.job.job import Job
from attachsvc.service.store.attachment import mounts
from attachsvc.service.store.operation import tokens
from attachsvc.service.store.sql.database import Database
from tests.e2e import sample_database as sample
from tests.e2e.sample_database import DB_1, DB_2
from tests.support.environment import sealed_environment
from tests.support.jobs import JobClient
from tests.support.process import run_here
from tests.support.world import World, logged_crashes, refusal

FIXTURES = Path(__file__).parents[1] / "fixtures"
DUMPS = [FIXTURES / "database-v1.sql", FIXTURES / "database-0.2.0.sql"]
BODIES = {"attachments": Record, "instances": Instance, "volumes": VolumeHistory}
LATER_BODIES = {"inventory": Entry, "jobs": Job, "lifecycles": KnownVolume}
from_0_2_0_on = pytest.mark.parametrize("dump", DUMPS[1:], indirect=True, ids=lambda it: it.stem)
STATES = {
    sample.MOUNTED: "attached",
    sample.FORMATTING: "attached",
    sample.CLAIMED: "attached",
    sample.DETACHED: "detached",
    sample.FAILED: "failed",
    sample.REVOKED: "detached",
    sample.BUSY: "uncertain",
    sample.QUEUED: "attaching",
    sample.UNANSWERED: "attaching",
}


@pytest.fixture(params=DUMPS, ids=lambda path: path.stem)
def dump(request):
    return request.param.read_text(encoding="utf-8")


@pytest.fixture
def file(dump, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript(dump)
    return tmp_path / "old.db"


@pytest.fixture
def database(file):
    with contextlib.closing(Database(f"sqlite:///{file}")) as database:
        database.prepare()
        yield database


def column(database, query):
    with database.begin(write=False) as connection:
        return connection.exec_driver_sql(query).scalars().all()


def is_kept(written, read):
    """A later release may add fields. One that it renames would be dropped without a word."""
    if isinstance(written, dict):
        return all(key in read and is_kept(value, read[key]) for key, value in written.items())
    if isinstance(written, list):
        return len(written) == len(read) and all(map(is_kept, written, read))
    return written == read


@pytest.mark.parametrize("table", BODIES)
def test_every_field_of_every_row_is_read(dump, database, table):
    check_every_field(dump, database, table, BODIES[table])


@from_0_2_0_on
@pytest.mark.parametrize("table", LATER_BODIES)
def test_every_field_of_the_later_tables_is_read(dump, database, table):
    check_every_field(dump, database, table, LATER_BODIES[table])


def check_every_field(dump, database, table, kind):
    adapter, bodies = TypeAdapter(kind), column(database, f"SELECT body FROM {table}")

    assert len(bodies) == dump.count(f'INSERT INTO "{table}"') > 0
    for body in bodies:
        assert is_kept(json.loads(body), json.loads(adapter.dump_json(adapter.validate_json(body))))


@pytest.mark.looptime(noop_cycles=0)
async def test_the_service_keeps_its_guards_and_finishes_its_work(dump, database):
    world = World(database, **sample.SETTINGS)
    history, records = world.events(), world.records()
    assert len(history) == dump.count('INSERT INTO "events"')
    assert {
        each.volume_id: each.state for each in records if each.instance_id != sample.BROKER
    } == STATES
    await arrange_as_it_was(world)

    with logged_crashes() as crashes:
        await world.start()
        try:
            await check_guards(world, re.search(r"ats_\S+", dump)[0])
            await check_work(world)
        finally:
            await world.close()

    assert world.events()[: len(history)] == history
    assert (crashes, world.ec2.violations) == ([], [])


@from_0_2_0_on
@pytest.mark.looptime(noop_cycles=0)
async def test_mounts_and_made_volumes_are_remembered_and_an_open_job_ends(dump, database):
    world = World(database, **sample.SETTINGS)
    jobs = JobClient(world)
    [queued] = [each for each in jobs.all() if each.state == "running"]
    await arrange_as_it_was(world)

    with logged_crashes() as crashes:
        await world.start()
        try:
            [mount] = (await world.ask(lambda it: it.mounts.page(mounts.Query(), 100))).items
            await world.ask(lambda it: it.fleet.resume("on-call"))
            ended, claimed = await jobs.ended(queued), await sample.claim_log(world)
        finally:
            await world.close()

    assert (mount.path, mount.used_bytes, mount.volume_id) == ("/srv/kafka", 400, claimed.volume_id)
    assert world.ec2.volume(ended.volume_id).tags["Name"] == "queued"
    assert world.ec2.count("CreateVolume") == 1
    assert (crashes, world.ec2.violations) == ([], [])


async def arrange_as_it_was(world):
    ec2, records = world.ec2, world.records()
    sample.arrange(ec2)
    ec2._ids.seed(1)  # or the next new volume would get the id of one that the sample made
    for body in column(world.database, "SELECT body FROM inventory"):
        made = json.loads(body)["volume"]
        ec2.add_volume(id=made["id"], zone=made["zone"], tags=made["tags"], size=made["size_gib"])
    for each in records:
        if each.attach_time and each.holds_volume:
            where = each.volume_id, each.instance_id, each.device
            ec2.after(each.attach_time - ec2.now(), ec2.attach_by_hand, *where)
    await asyncio.sleep(max(each.updated_at for each in records) + 60 - ec2.now())
    ec2.hold(sample.BUSY)
    ec2.detach_by_hand(sample.BUSY, seconds=1)


async def check_guards(world, token):
    caller = await world.ask(lambda it: it.authentication.look_up(token))
    assert (caller.name, caller.role) == ("on-call", "admin")
    assert [each.role for each in world.transact(tokens.usable)] == ["admin", "agent"]
    status = await world.ask(lambda it: it.fleet.status())
    assert (status.pause.reason, status.quarantined_letters) == ("taking a copy", 1)
    assert (await refusal(world.detach(sample.MOUNTED, DB_1))).code == Code.VOLUME_MOUNTED
    assert (await refusal(world.attach(sample.REVOKED, DB_1))).code == Code.REVOKED
    assert (await world.get(sample.FAILED, DB_1)).error.code == Code.ZONE_MISMATCH
    assert (await world.claim("data", DB_2, sample.CLAIM)).volume_id == sample.CLAIMED
    assert not (await world.entry(sample.THEIRS, DB_2)).managed
    await world.grant_format(sample.FORMATTING, DB_1, uuid=sample.FILESYSTEM)
    for volume in (sample.MOUNTED, sample.FORMATTING):
        refused = await refusal(world.grant_format(volume, DB_1, uuid=uuid.uuid4()))
        assert refused.code == Code.FORMAT_REFUSED


async def check_work(world):
    await world.ask(lambda it: it.fleet.resume("on-call"))
    world.ec2.release(sample.BUSY)

    assert (await world.get(sample.BUSY, DB_1)).state == "detached"
    assert (await world.get(sample.UNANSWERED, DB_2)).state == "attached"
    assert (await world.get(sample.QUEUED, DB_2)).state == "attached"
    assert world.truth(sample.QUEUED, DB_2) == ("attached", "/dev/sdq")
    assert (world.ec2.count("AttachVolume"), world.ec2.count("DetachVolume")) == (2, 0)
    assert "drift" not in [each.kind for each in world.events()]


def test_it_can_be_restored_into_postgresql(dump, file, postgres):
    url = postgres.start().new_database()

    done = run_here("restore", file, env=sealed_environment(database=url))

    assert done.returncode == 0, done.stderr
    with contextlib.closing(Database(url)) as database:
        for table in (*BODIES, "jobs", "lifecycles", "tokens"):
            # Dropping its open detach gives this volume the history that 0.1.0 never began.
            begun = table == "volumes" and f"\"volumes\" VALUES('{sample.BUSY}'" not in dump
            but = f"WHERE volume_id != '{sample.BUSY}'" if begun else ""
            rows = column(database, f"SELECT 1 FROM {table} {but}")
            assert len(rows) == dump.count(f'INSERT INTO "{table}"')
