"""Work whose write the database refuses waits with the cause, and holds up nothing else."""

import asyncio
import contextlib

import pytest

from attachsvc.common.errors import Error
from attachsvc.service.store.dataset import inventory
from tests.support.jobs import IN_DB, JobClient, db_class
from tests.support.world import World, logged_crashes, refusal, scratch_database

pytestmark = pytest.mark.looptime(noop_cycles=0)

CAUSE = "the database refuses it: not this row"


@pytest.fixture
async def world():
    with scratch_database() as database, logged_crashes() as logged:
        world = World(database, classes=db_class(), instance_tags=IN_DB)
        yield world
        await world.close()
    assert {each["event"] for each in logged} == {"transaction_refused"}
    assert not world.ec2.violations


@contextlib.contextmanager
def refusing(world, table, condition):
    def execute(statement):
        world.transact(lambda tx: tx.connection.exec_driver_sql(statement))

    execute(
        f"CREATE TRIGGER refuse BEFORE INSERT ON {table} WHEN {condition} "
        "BEGIN SELECT RAISE(ABORT, 'not this row'); END"
    )
    yield
    assert world.replica.store.problem() is None
    execute("DROP TRIGGER refuse")


async def test_a_job_says_why_it_waits_and_ends_once_its_write_is_taken(world):
    await world.start()
    jobs = JobClient(world)
    with refusing(world, "jobs", "new.state = 'done' AND new.body LIKE '%unlucky%'"):
        stuck = await jobs.create(tags={"Name": "unlucky"}, wait=120)
        other = await jobs.create()

        assert (stuck.state, other.state) == ("running", "done")
        assert stuck.waiting_for == f"its next step cannot be stored, as {CAUSE}"

    assert (await jobs.ended(stuck)).state == "done"
    assert world.ec2.count("CreateVolume") == 2


@pytest.mark.parametrize(
    ("table", "condition", "calls"),
    [
        ("attachments", "new.reserved_letter IS NOT NULL", 0),
        ("events", "new.kind = 'ec2_called'", 1),
    ],
    ids=["its call", "the call's result"],
)
async def test_an_attach_says_why_it_waits_and_is_sent_once(world, table, condition, calls):
    await world.start()
    instance, unlucky, other = world.ec2.add_instance(), *(world.ec2.add_volume() for _ in "ab")
    with refusing(world, table, f"{condition} AND new.volume_id = '{unlucky}'"):
        stuck = await world.attach(unlucky, instance, wait=35)

        assert stuck.state == "attaching" and CAUSE in stuck.waiting_for
        assert world.ec2.count("AttachVolume") == calls
        assert (await world.attach(other, instance)).state == "attached"

    assert (await world.get(unlucky, instance)).state == "attached"
    assert world.ec2.count("AttachVolume") == 2


async def test_a_sweep_stores_the_other_volumes_and_names_the_refused_one(world):
    await world.start()
    volumes = [world.ec2.add_volume(tags=IN_DB) for _ in range(5)]
    with refusing(world, "inventory", f"new.volume_id = '{volumes[2]}'"):
        await asyncio.sleep(130)

        assert set(world.transact(inventory.ids)) == {*volumes} - {volumes[2]}
        with pytest.raises(Error, match=f"{volumes[2]} cannot be stored, as {CAUSE}"):
            await world.ask(lambda it: it.inventory.sweep())

    await world.ask(lambda it: it.inventory.sweep())
    assert set(world.transact(inventory.ids)) == {*volumes}


async def test_a_sweep_stores_the_other_instances_and_names_the_refused_one(world):
    await world.start()
    unlucky, *others = (world.ec2.add_instance(tags=IN_DB) for _ in range(5))
    with refusing(world, "instances", f"new.instance_id = '{unlucky}'"):
        await asyncio.sleep(130)

        assert (await world.ask(lambda it: it.fleet.status())).instances == len(others)
        failed = await refusal(world.ask(lambda it: it.reconciler.sweep()))
        assert failed.detail == f"{unlucky} cannot be stored, as {CAUSE}"
        refused, read = await asyncio.gather(
            refusal(world.mapping(unlucky, fresh=True)), world.mapping(others[0], fresh=True)
        )
        assert (refused.detail, read.stale) == (failed.detail, False)

    assert (await world.mapping(unlucky, fresh=True)).instance_id == unlucky
    assert (await world.ask(lambda it: it.reconciler.sweep()))[0] == 5
