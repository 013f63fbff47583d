"""Each test runs on an empty database of either kind."""

import contextlib

import pytest

from attachsvc.service.store.sql.database import Database
from attachsvc.service.store.store import transact


@pytest.fixture
def database(url):
    with contextlib.closing(Database(url)) as database:
        database.prepare()
        yield database


@pytest.fixture
def do(database):
    return lambda work, now=1000: transact(database, now, work)
