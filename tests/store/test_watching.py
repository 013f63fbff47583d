"""A database that was loaded from a copy is told from the one that has been in use all along."""

import contextlib
import subprocess
from pathlib import Path

import pytest

from attachsvc.service.store.operation import watching
from attachsvc.service.store.sql.database import Database
from attachsvc.service.store.store import transact
from tests.support.postgres import binaries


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
