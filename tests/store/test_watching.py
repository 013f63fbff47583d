"""A database that was loaded from a copy is told from the one that has been in use all along."""

import contextlib
import subprocess
from pathlib import Path

import pytest

from attachsvc.service.clock import Clock
from attachsvc.service.core.attachment.steps import Rules
from attachsvc.service.store.operation import meta, timeline, watching
from attachsvc.service.store.operation.timeline import Timekeeper
from attachsvc.service.store.sql.database import Database
from attachsvc.service.store.store import transact
from tests.support.postgres import binaries

EPOCH = 1e9


def was_loaded(url):
    with contextlib.closing(Database(url)) as database:
        database.prepare()
        return transact(database, 1000, watching.renew_stamp)


def run(program, *arguments, given=None):
    command = [Path(binaries(), program), *arguments]
    return subprocess.run(command, input=given, check=True, capture_output=True, text=True).stdout


def test_a_new_database_and_one_that_is_opened_again_are_no_copies(url):
    assert [was_loaded(url), was_loaded(url)] == [False, False]


def test_rewriting_postgresqls_tables_in_place_makes_no_copy(postgres):
    url = postgres.new_database()
    was_loaded(url)

    run("psql", url, "--command", "VACUUM (FULL, FREEZE)")

    assert not was_loaded(url)


@pytest.mark.parametrize("into", ["a new database", "the same tables"])
def test_a_dump_that_was_loaded_is_noticed_once(postgres, into):
    url = postgres.new_database()
    was_loaded(url)
    if into == "a new database":
        dump, url = run("pg_dump", url), postgres.new_database()
    else:
        dump = "DELETE FROM meta;\n" + run("pg_dump", url, "--data-only", "--table=meta")

    run("psql", url, "--set=ON_ERROR_STOP=1", given=dump)

    assert [was_loaded(url), was_loaded(url)] == [True, False]


class Replica:
    """Keeps time as a replica does each time it renews its lease."""

    def __init__(self, url):
        self.url, self.seconds = url, 0.0
        self.clock = Clock(lambda: self.seconds, EPOCH)
        self.keeper = Timekeeper(
            self.clock, Rules(10, 90, 120, 600), lambda _: EPOCH + self.seconds
        )

    def is_paused_after(self, seconds, *, fails=False):
        def renew(tx):
            self.keeper.catch_up(tx)
            if fails:
                raise RuntimeError("it fails before its commit")
            timeline.set_mark(tx, self.clock, EPOCH + self.seconds)
            return meta.pause(tx) is not None

        self.seconds += seconds
        with contextlib.closing(Database(self.url)) as database:
            database.prepare()
            paused = transact(database, self.clock.now(), renew)
        self.keeper.confirm()
        return paused


@pytest.mark.parametrize(("seconds_lost", "paused"), [(0, False), (60, True)])
def test_rows_that_are_copied_under_a_running_replica_pause_it_only_if_they_are_old(
    postgres, seconds_lost, paused
):
    replica = Replica(url := postgres.new_database())
    assert not replica.is_paused_after(2)
    dump = "DELETE FROM meta;\n" + run("pg_dump", url, "--data-only", "--table=meta")
    assert not (replica.is_paused_after(seconds_lost) or replica.is_paused_after(0))

    run("psql", url, "--set=ON_ERROR_STOP=1", given=dump)

    assert [replica.is_paused_after(2), Replica(url).is_paused_after(2)] == [paused, paused]


@pytest.mark.parametrize("fails_while", ["the table is empty", "it first sees the dump"])
def test_a_renewal_that_fails_does_not_hide_a_dump(postgres, fails_while):
    replica = Replica(url := postgres.new_database())
    assert not replica.is_paused_after(2)
    dump = run("pg_dump", url, "--data-only", "--table=meta")
    assert not (replica.is_paused_after(600) or replica.is_paused_after(1))

    for sql, moment in (("TRUNCATE meta", "the table is empty"), (dump, "it first sees the dump")):
        run("psql", url, "--set=ON_ERROR_STOP=1", given=sql)
        if moment == fails_while:
            with pytest.raises(RuntimeError):
                replica.is_paused_after(1, fails=True)

    assert replica.is_paused_after(1)
