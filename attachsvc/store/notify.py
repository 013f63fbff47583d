"""Carries changes between replicas, with PostgreSQL's LISTEN and NOTIFY."""

import asyncio
import json

import structlog
from sqlalchemy import text

from attachsvc.core.chunks import chunks
from attachsvc.store.changes import Changes
from attachsvc.store.database import Database, cause
from attachsvc.store.topics import ANYTHING, Topic
from attachsvc.store.transaction import Transaction

log = structlog.get_logger()

_NOTIFY = text("SELECT pg_notify('attachsvc', :payload)")
_TOPICS_PER_PAYLOAD = 100  # a payload holds 8,000 bytes
_PING_INTERVAL, _PING_TIMEOUT = 1.0, 3.0


def send(tx: Transaction, sender: str) -> None:
    topics = list(tx.topics) if tx.on_postgres else []
    for some in chunks(topics, _TOPICS_PER_PAYLOAD):
        tx.run(_NOTIFY, payload=json.dumps([sender, some]))


async def listen(database: Database, own_name: str, changes: Changes) -> None:
    import psycopg  # an optional extra

    url = database.url.render_as_string(hide_password=False).replace("+", "%20")
    loop = asyncio.get_running_loop()
    while True:
        try:
            async with await psycopg.AsyncConnection.connect(url, autocommit=True) as connection:
                await connection.execute("LISTEN attachsvc")
                if changes.complete:  # the first time; there may have been news since the start
                    changes.publish([ANYTHING])
                _regain(changes)
                while True:
                    async for news in connection.notifies(timeout=_PING_INTERVAL):
                        sender, topics = json.loads(news.payload)
                        if sender != own_name:
                            changes.publish([Topic(subject, tuple(ids)) for subject, ids in topics])
                    # Cancelling the ping would itself wait for the server, so it is left to run.
                    alarm = loop.call_later(_PING_TIMEOUT, _lose, changes, "it does not answer")
                    try:
                        await connection.execute("SELECT 1")
                    finally:
                        alarm.cancel()
                    _regain(changes)
        except psycopg.Error as error:
            _lose(changes, cause(error))
            await asyncio.sleep(0.5)


def _lose(changes: Changes, why: str) -> None:
    if changes.complete:
        log.warning("database_away", detail=why)
        changes.complete, changes.incomplete_because = False, why
        changes.publish([ANYTHING])


def _regain(changes: Changes) -> None:
    if not changes.complete:
        log.info("database_back")
        changes.complete = True
        changes.publish([ANYTHING])
