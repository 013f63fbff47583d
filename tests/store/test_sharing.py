"""Work that waits together shares a transaction, and none of it can tell."""

import asyncio
import contextlib
import threading
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import delete

from attachsvc.common.errors import Code, Error
from attachsvc.common.events import Event, Kind
from attachsvc.service import fairness
from attachsvc.service.clock import Clock
from attachsvc.service.core.attachment.record import Phase, Record
from attachsvc.service.core.attachment.steps import change
from attachsvc.service.metrics import Metrics
from attachsvc.service.store import schema
from attachsvc.service.store.attachment import attachments
from attachsvc.service.store.operation import events, meta
from attachsvc.service.store.sql.database import Database
from attachsvc.service.store.sql.session import Session
from attachsvc.service.store.store import Refused, Store
from attachsvc.service.store.topics import job_topic
from attachsvc.service.store.transaction import Transaction
from tests.support.exchanges import recorded_exchanges

COUNT = [meta.VALUES.of("count")]


@pytest.fixture
def store(database):
    standing_still = Clock(lambda: 0, start=1000)  # so that no transaction runs out of time
    with contextlib.closing(Store(database, standing_still, Metrics())) as store:
        yield store


def count(tx):
    meta.put(tx, "count", number := (meta.get(tx, "count") or 0) + 1)
    tx.events.append(Event(Kind.DRIFT, str(number)))
    tx.announce(job_topic(str(number)))
    return number


async def test_writes_that_wait_together_take_two_round_trips_and_see_each_other(store):
    with recorded_exchanges() as sent:
        numbers = await asyncio.gather(*(store.write(count, COUNT) for _ in range(10)))

    assert (numbers, len(sent)) == ([*range(1, 11)], 2)


async def test_reads_that_say_what_they_need_share_one_round_trip(store):
    await store.write(lambda tx: [meta.put(tx, key, key.upper()) for key in "ab"])

    def read(key):
        return store.read(lambda tx: meta.get(tx, key), [meta.VALUES.of(key)])

    with recorded_exchanges() as sent:
        assert await asyncio.gather(*map(read, "abc")) == ["A", "B", None]
    assert len(sent) == 1


async def test_a_read_gets_what_it_has_not_asked_for_beforehand(store):
    await store.write(lambda tx: meta.put(tx, "other", 7))

    assert await store.read(lambda tx: meta.get(tx, "other"), COUNT) == 7


def refuses_before_writing(tx):
    tx.events.append(Event(Kind.DRIFT, "never"))
    raise Error(Code.FORBIDDEN, "no")


def refuses_after_writing(tx):
    count(tx)
    tx.session.send()
    raise Error(Code.FORBIDDEN, "no")


def crashes(tx):
    count(tx)
    raise KeyError


def writes_what_is_refused(tx):
    count(tx)
    meta.put(tx, "\ud800", 1)


@pytest.mark.parametrize(
    ("work", "needs", "error"),
    [
        (refuses_before_writing, [], Error),
        (refuses_after_writing, [], Error),
        (crashes, [], KeyError),
        (writes_what_is_refused, [], Refused),
        (lambda tx: meta.get(tx, "\ud800"), [meta.VALUES.of("\ud800")], Refused),
    ],
)
async def test_work_that_fails_leaves_nothing_and_costs_the_others_nothing(
    store, work, needs, error
):
    heard = []
    store.changes.listen(lambda topics: heard.extend(id for each in topics for id in each.ids))
    writes = store.write(count, COUNT), store.write(work, needs), store.write(count, COUNT)

    first, failure, last = await asyncio.gather(*writes, return_exceptions=True)

    assert (first, type(failure), last, heard) == (1, error, 2, ["1", "2"])
    told = await store.read(lambda tx: events.page(tx, events.Query(10)))
    assert [each.detail for each in told] == ["1", "2"] and store.problem() is None


async def test_work_that_must_run_once_shares_no_transaction(store):
    runs = []
    writes = store.write(crashes), store.write(runs.append, alone=True), store.write(crashes)

    await asyncio.gather(*writes, return_exceptions=True)

    assert len(runs) == 1


async def test_one_groups_work_under_way_does_not_hold_up_anothers_new_request(store):
    async def write(group, **rank):
        fairness.work_for(lambda: group)
        return await store.write(count, COUNT, **rank)

    busy = [write("ci", author=object()) for _ in range(20)]
    new, *_, other, urgent = await asyncio.gather(
        write("ci"), *busy, write("db"), write("ci", urgent=True)
    )

    assert (urgent, other, new) == (1, 3, 23)


async def test_slow_work_does_not_keep_the_commit_from_those_before_it(database):
    ticks = [0]

    def slow(tx):
        ticks[0] += 1
        return tx.session

    with contextlib.closing(Store(database, Clock(lambda: ticks[0]), Metrics())) as store:
        assert len(set(await asyncio.gather(*(store.write(slow) for _ in range(3))))) == 3


async def test_a_write_that_was_failed_while_it_waited_is_not_made_later(store, monkeypatch):
    monkeypatch.setattr("attachsvc.service.store.store._CHECK_EVERY", 0.01)
    store.shared, answers_again = True, threading.Event()
    hanging = store.write(lambda tx: answers_again.wait(10))
    writes = asyncio.gather(hanging, store.write(count, COUNT), return_exceptions=True)
    await asyncio.sleep(0)

    store.changes.complete = False
    assert [each.code for each in await writes] == [Code.UNAVAILABLE] * 2
    store.changes.complete = True
    answers_again.set()

    assert await store.write(count, COUNT) == 1


async def test_connections_that_were_cut_while_idle_fail_no_work(postgres):
    with contextlib.closing(Database(postgres.new_database())) as database:
        database.prepare()
        with database.begin(write=False), database.begin(write=False):
            pass  # which leaves two in the pool
        postgres.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            f"WHERE datname = '{database.parameters['dbname']}'"
        )
        with contextlib.closing(Store(database, Clock(), Metrics())) as store:
            assert await store.write(count, COUNT) == 1
            assert store.problem() is None


@pytest.mark.parametrize(
    "text", ["'; COMMIT; --", "\\'", "%s %(key)s %%", ":key", "$1 $$", "é😀\n"]
)
def test_text_stays_text(do, text):
    do(lambda tx: tx.upsert(schema.meta, [{"key": text, "value": text}]))

    assert do(lambda tx: tx.look_up_all(meta.VALUES, [text, "other"])) == [text]


RECORDS = st.builds(
    Record,
    st.sampled_from(["i-1", "i-2"]),
    st.sampled_from(["vol-1", "vol-2"]),
    phase=st.sampled_from(Phase),
)
STEPS = st.lists(st.tuples(st.sampled_from(["save", "forget", "look"]), RECORDS), max_size=8)


@settings(max_examples=40, deadline=None, suppress_health_check=[*HealthCheck])
@given(STEPS)
def test_what_a_transaction_keeps_in_hand_is_what_the_database_has(do, steps):
    def look(tx, record):
        stored = attachments.stored_state(tx, record.pair)
        return stored, attachments.count_active(tx), attachments.unsettled_since(tx, 0)

    def work(tx):
        tx.run(delete(schema.attachments))
        connection = tx.connection
        for step, record in steps:
            if step == "save":
                attachments.apply(tx, change(replace(record, requests=len(steps))))
            elif step == "forget":
                attachments.forget_instance(tx, record.instance_id)
            else:
                kept, at_most = look(tx, record), attachments.count_active_at_most(tx)
                tx.session.send()
                assert kept == look(Transaction(Session(connection), tx.now), record)
                assert at_most >= kept[1]

    do(work)
