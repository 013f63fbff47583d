"""Each test runs on an empty database of either kind."""

import contextlib
import shutil

import pytest

from attachsvc.service.store.sql.database import Database
from attachsvc.service.store.store import transact


def migrate(url):
    with contextlib.closing(Database(url)) as database:
        database.prepare()
    return url


@pytest.fixture(scope="session")
def migrated_file(tmp_path_factory):
    migrate(f"sqlite:///{(file := tmp_path_factory.mktemp('migrated') / 'state.db')}")
    return file


@pytest.fixture(scope="session")
def migrated_in_postgres(postgres):
    return migrate(postgres.new_database())


@pytest.fixture(params=["sqlite", "postgresql"])
def migrated_url(request, tmp_path):
    """Of a copy of a migrated database, which is quicker to make than a migration is to run."""
    if request.param == "postgresql":
        like = request.getfixturevalue("migrated_in_postgres")
        with request.getfixturevalue("postgres").scratch_database(like) as url:
            yield url
    else:
        yield f"sqlite:///{shutil.copy(request.getfixturevalue('migrated_file'), tmp_path)}"


@pytest.fixture
def database(migrated_url):
    with contextlib.closing(Database(migrated_url)) as database:
        database.prepare()
        yield database


@pytest.fixture
def do(database):
    return lambda work, now=1000: transact(database, now, work)
