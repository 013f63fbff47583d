"""The same tests on SQLite and on a real PostgreSQL."""

import asyncio
import contextlib
import threading
from dataclasses import replace

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from attachsvc.common.access import Role
from attachsvc.common.errors import SetupError
from attachsvc.common.events import Event, Kind
from attachsvc.service.clock import Clock
from attachsvc.service.core.attachment.instance import Instance, Report
from attachsvc.service.core.attachment.record import (
    AttachmentCall,
    AttachRequest,
    ClaimLabel,
    Pair,
    Phase,
    Record,
)
from attachsvc.service.core.attachment.steps import change
from attachsvc.service.core.calls import Action
from attachsvc.service.core.dataset.known_snapshot import KnownSnapshot
from attachsvc.service.core.job.job import Job, JobKind, JobState
from attachsvc.service.core.observation import ObservedInstance
from attachsvc.service.metrics import Metrics
from attachsvc.service.store import schema
from attachsvc.service.store.attachment import attachments, instances
from attachsvc.service.store.dataset import histories, known_snapshots, known_volumes
from attachsvc.service.store.job import jobs
from attachsvc.service.store.operation import events, lease, meta, tokens
from attachsvc.service.store.sql.database import Database, _alembic
from attachsvc.service.store.store import Refused, Store, transact
from attachsvc.service.store.topics import ANYTHING, attachment_topic, instance_topic
from tests.support.exchanges import recorded_exchanges

HELD = Record("i-1", "vol-1", phase=Phase.ATTACHED, device="/dev/sdf", in_unique_indexes=True)


def save(*records):
    return lambda tx: [attachments.apply(tx, change(each)) for each in records]


def test_a_transaction_selects_no_body_twice_and_still_sees_its_own_changes(database):
    def work(tx):
        stored = attachments.stored_state(tx, HELD.pair)
        with recorded_exchanges() as sent:
            attachments.apply(tx, change(HELD))
            instances.save(tx, [replace(stored.instance, report=Report(revision=7))])
            assert attachments.get(tx, HELD.pair).device == "/dev/sdf"
            assert instances.get(tx, "i-1").report.revision == 7
        assert sent == []

        attachments.forget_instance(tx, "i-1")
        assert attachments.get(tx, HELD.pair) == Record(*HELD.pair)
        assert instances.get(tx, "i-1") == Instance("i-1")

    transact(database, 1, work)


def test_the_migrations_make_the_schema_and_can_be_run_again(database):
    database.prepare()

    with database.begin(write=False) as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_the_record_of_who_took_a_snapshot_outlasts_its_table(url):
    with contextlib.closing(Database(url)) as database:
        with database.begin(write=True) as connection:
            command.upgrade(_alembic(connection), "0012")
            connection.execute(text("INSERT INTO made_snapshots VALUES ('snap-1', 'job-1')"))

        database.prepare()

        known = transact(database, 1000, lambda tx: known_snapshots.get(tx, "snap-1"))
    assert known == KnownSnapshot("snap-1", "job-1")


def test_a_record_comes_back_whole_with_its_neighbours(do):
    record = replace(
        HELD,
        attach=AttachRequest("ops'; --", "g", stuck=("aa",), at=1_800_000_000.123456),
        call=AttachmentCall(Action.ATTACH, "/dev/sdf", 1.5),
        claim=ClaimLabel("c", 'é%_"\\'),
        updated_at=1000,
    )
    do(save(record, Record("i-1", "vol-2"), Record("i-2", "vol-1"), Record("i-2", "vol-2")))

    scene = do(lambda tx: attachments.stored_state(tx, HELD.pair))

    assert scene.record == record
    assert [each.pair for each in scene.neighbours] == [("i-1", "vol-2")]
    assert [each.pair for each in scene.siblings] == [("i-2", "vol-1")]
    assert do(attachments.active) == [HELD.pair]


@pytest.mark.parametrize(
    "rival", [replace(HELD, volume_id="vol-2", device="xvdf"), replace(HELD, instance_id="i-2")]
)
def test_the_database_itself_keeps_letters_and_volumes_exclusive(database, do, rival):
    do(save(HELD))
    store = Store(database, Clock(), Metrics())
    with contextlib.closing(store), pytest.raises(Refused, match=r"(?i)unique constraint"):
        asyncio.run(store.write(save(rival)))

    do(save(HELD.entering(Phase.APART), rival))
    assert do(lambda tx: attachments.get(tx, rival.pair)).in_unique_indexes


def test_a_failed_transaction_leaves_nothing(do):
    def half(tx):
        save(HELD)(tx)
        tx.events.append(Event(Kind.ATTACHED, ""))
        raise KeyError

    with pytest.raises(KeyError):
        do(half)

    assert do(attachments.count_by_state) == {}
    assert do(lambda tx: events.page(tx, events.Query(10))) == []


def test_writers_take_turns(do):
    def count(tx):
        meta.put(tx, "count", (meta.get(tx, "count") or 0) + 1)

    threads = [threading.Thread(target=lambda: [do(count) for _ in range(15)]) for _ in range(4)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()

    assert do(lambda tx: meta.get(tx, "count")) == 60


def test_a_read_keeps_its_snapshot_and_a_later_write_does_not(postgres):
    """A write whose snapshot predated the write lock would act on what its forerunner replaced."""
    with contextlib.closing(Database(postgres.new_database())) as database:
        levels = []
        for write in (False, True, False):
            with database.begin(write=write) as connection:
                levels.append(connection.exec_driver_sql("SHOW transaction_isolation").scalar())

    assert levels == ["repeatable read", "read committed", "repeatable read"]


def test_records_are_paged_and_pruned(do):
    ended = [Record(f"i-{n}", f"vol-{m}") for n in (2, 3) for m in (1, 2)]
    do(save(HELD, *ended[:3], replace(ended[3], revoked=True)))

    page = do(lambda tx: attachments.page(tx, "detached", ended[0].pair, 2))
    assert [each.pair for each in page] == [each.pair for each in ended[1:3]]
    assert [do(lambda tx, at=at: attachments.prune(tx, at, 10)) for at in (999, 1001)] == [0, 3]
    assert do(attachments.count_by_state) == {"attached": 1, "detached": 1}


def test_instances_are_searched_literally_and_counted(do):
    def instance(id, name, **more):
        return Instance(id, ObservedInstance(id, "z", "running", "t", tags={"Name": name}), **more)

    silent = instance("i-1", "100%_DB", report=Report(("vol-1",), 1, 5))
    do(lambda tx: instances.save(tx, [silent, instance("i-2", "100xxdb"), Instance("i-3")]))
    do(save(HELD))

    def search(text):
        return do(lambda tx: instances.page(tx, text, "", 10))

    found = [search(each) for each in ("", "%_db", "vol-1", "' OR 1=1 --")]
    assert found == [["i-1", "i-2"], ["i-1"], ["i-1"], []]
    assert do(lambda tx: instances.totals(tx)) == (2, 0, 0)
    assert [each.id for each in do(lambda tx: instances.reported_before(tx, 10))] == ["i-1"]


def test_events_are_filtered_paged_and_pruned(do):
    for n in range(6):
        event = Event(Kind.DRIFT, str(n), volume_id=f"vol-{n % 2}")
        do(lambda tx, event=event: tx.events.append(event), now=n)

    def told(**query):
        return "".join(e.detail for e in do(lambda tx: events.page(tx, events.Query(9, **query))))

    assert (told(volume_id="vol-1"), told(since=4), told(cursor=4)) == ("135", "45", "45")
    assert told(cursor=4, newest_first=True) == "210"
    do(lambda tx: events.prune(tx, before=1, keep=100, limit=10))
    assert told() == "12345"
    do(lambda tx: events.prune(tx, before=0, keep=2, limit=10))
    assert told() == "45"


def test_what_is_known_of_a_volume_accumulates(do):
    shared = Record("i-1", "vol-1", phase=Phase.ATTACHED, has_other_holders=True)
    do(lambda tx: known_volumes.save(tx, histories.after_report(tx, [], filesystems=["vol-1"])))
    do(lambda tx: histories.note_attachments(tx, [shared, replace(shared, volume_id="vol-2")]))

    first, second = (
        e.history for e in do(lambda tx: known_volumes.get_each(tx, ["vol-1", "vol-2"]))
    )

    assert (first.had_filesystem, first.was_shared, second.had_filesystem) == (True, True, False)


def test_an_instance_keeps_only_its_latest_logins(do):
    def create(tx, **options):
        return tokens.create(tx, Role.AGENT, actor="a", instance_id="i-1", **options)[1]

    by_hand = do(create, now=0)
    logins = [do(lambda tx: create(tx, from_login=True, lifetime=99), now=n) for n in range(1, 11)]

    assert do(tokens.usable, now=50) == [by_hand, *logins[2:]]
    assert do(tokens.usable, now=200) == [by_hand]


def test_the_lease_has_one_holder_until_it_ends(do):
    def take(name, seconds=60):
        return do(lambda tx: lease.take(tx, name, seconds, 0)).holder

    assert [take("a"), take("b")] == ["a", "a"]
    do(lambda tx: lease.give_up(tx, "b"))
    assert take("b") == "a"
    do(lambda tx: lease.give_up(tx, "a"))
    assert [take("b", seconds=-1), take("a")] == ["b", "a"]


def test_a_database_keeps_to_its_region(do):
    do(lambda tx: meta.bind_to_region(tx, "us-east-1"))

    with pytest.raises(SetupError, match="belongs to the region us-east-1"):
        do(lambda tx: meta.bind_to_region(tx, "eu-west-1"))


async def test_a_replica_hears_of_changes_and_catches_up_after_a_lost_connection(postgres):
    url = postgres.new_database()
    writer, reader = (Store(Database(url), Clock(), Metrics()) for _ in range(2))
    writer.database.prepare()
    heard = asyncio.Queue()
    reader.changes.listen(lambda topics: heard.put_nowait((reader.changes.complete, [*topics])))
    following = asyncio.ensure_future(reader.follow_replicas())
    try:
        assert await heard.get() == (True, [ANYTHING])
        many = [attachment_topic(Pair(f"i-{n:017x}", f"vol-{n:017x}")) for n in range(200)]
        await writer.write(lambda tx: tx.announce(*many))
        assert (await heard.get())[1] + (await heard.get())[1] == many

        await asyncio.to_thread(postgres.restart)
        assert [await heard.get(), await heard.get()] == [(False, [ANYTHING]), (True, [ANYTHING])]
        await writer.write(save(HELD))
        assert instance_topic(HELD.instance_id) in (await heard.get())[1]
    finally:
        following.cancel()
        for each in (writer, reader):
            each.close()
            each.database.close()


def test_a_failed_job_is_not_hidden_by_later_failures_of_another_kind(database):
    def fail(tx, number, kind):
        job = Job(f"job-{number}", kind, "on-call", tx.now, volume_ids=("vol-1",))
        jobs.save(tx, replace(job, state=JobState.FAILED), None)

    transact(database, 100, lambda tx: fail(tx, 0, JobKind.DELETE))
    transact(database, 200, lambda tx: [fail(tx, n, JobKind.SNAPSHOT) for n in range(1, 20)])

    def failed(tx):
        asked = (("vol-1", 100), ("vol-1", 101), ("vol-2", 100))
        return [jobs.failed_since(tx, JobKind.DELETE, *each) for each in asked]

    assert transact(database, 300, failed) == [True, False, False]
