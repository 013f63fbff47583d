"""Every connection reads the database's URL in the same way, which is libpq's."""

import asyncio
import contextlib
from urllib.parse import quote

import pytest

from attachsvc.common.errors import SetupError
from attachsvc.service.clock import Clock
from attachsvc.service.metrics import Metrics
from attachsvc.service.store.sql import notify
from attachsvc.service.store.sql.database import Database
from attachsvc.service.store.store import Store
from attachsvc.service.store.topics import ANYTHING, PAUSE


@pytest.mark.parametrize(
    ("name", "password", "spelling"),
    [
        ("plus", "Ab+9 x", "{name}:Ab+9%20x@{host}/{name}"),
        ("a+b c@d/é", "Ab+9 x@:/?#%&=\\'\"é", "{name}:{password}@{host}/{name}"),
        ("in query", "Ab+9 x", "{host}/{name}?user={name}&password=Ab+9%20x"),
        ("options", "x-y", "{name}:x-y@{host}/{name}?options=-c%20work_mem%3D5MB"),
        ("two hosts", "x-y", "{name}:x-y@{host},{host}/{name}?target_session_attrs=read-write"),
    ],
)
async def test_writes_listening_and_the_doctors_trial_all_connect(
    postgres, name, password, spelling
):
    postgres.execute(f'CREATE ROLE "{name}" LOGIN PASSWORD $${password}$$')
    postgres.execute(f'CREATE DATABASE "{name}" OWNER "{name}"')
    encoded = {"name": quote(name, safe=""), "password": quote(password, safe="")}
    url = "postgresql://" + spelling.format(host=f"127.0.0.1:{postgres.port}", **encoded)
    with contextlib.closing(Database(url)) as database:
        database.prepare()
        writer, reader = (Store(database, Clock(), Metrics()) for _ in range(2))
        heard = asyncio.Queue()
        reader.changes.listen(lambda topics: heard.put_nowait((reader.problem(), [*topics])))
        following = asyncio.ensure_future(reader.follow_replicas())
        with contextlib.closing(writer), contextlib.closing(reader):
            try:
                assert await heard.get() == (None, [ANYTHING])
                await writer.write(lambda tx: tx.announce(PAUSE))
                assert await heard.get() == (None, [PAUSE])
            finally:
                following.cancel()

        assert notify.hearing_problem(database) is None
        assert password not in database.name


@pytest.mark.parametrize("scheme", ["postgresql", "postgres", "postgresql+psycopg"])
def test_the_urls_parameters_come_before_the_defaults(scheme):
    database = Database(f" {scheme}://svc:secret@db:6432/state?connect_timeout=9\n")

    assert database.name == "postgresql://svc@db:6432/state"
    assert database.parameters["connect_timeout"] == "9"
    assert database.parameters["application_name"] == "attachsvc"


@pytest.mark.parametrize(
    "rest",
    [
        "svc:my@secret@db/state",
        "svc:my/secret@db/state",
        "svc:12/secret@db/state",
        "svc:secret%zz@db/state",
        "svc:secret%00@db/state",
        "svc:secret%ff@db/state",
        "svc:secret\udcff@db/state",
        "svc:secret/state",
        "svc:secret@db/state?autocommit=true",
    ],
)
def test_a_url_that_would_be_misread_is_refused_without_its_password(rest):
    with pytest.raises(SetupError, match="percent-encode") as raised:
        Database(f"postgresql://{rest}")

    assert "secret" not in str(raised.value)
