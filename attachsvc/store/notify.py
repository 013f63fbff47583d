"""Carries changes between replicas, with PostgreSQL's LISTEN and NOTIFY."""

import asyncio

import structlog
from sqlalchemy import text

from attachsvc.store.changes import ANYTHING, Changes
from attachsvc.store.database import Database, cause
from attachsvc.store.transaction import Transaction

log = structlog.get_logger()

_NOTIFY = text("SELECT pg_notify('attachsvc', :payload)")
_TOPICS_PER_PAYLOAD = 150  # a payload holds 8,000 bytes
_PING_INTERVAL, _PING_TIMEOUT = 1.0, 3.0


def send(tx: Transaction, sender: str) -> None:
    topics = list(tx.topics) if tx.on_postgres else []
    for start in range(0, len(topics), _TOPICS_PER_PAYLOAD):
        tx.run(_NOTIFY, payload=" ".join([sender, *topics[start : start + _TOPICS_PER_PAYLOAD]]))


async def listen(database: Database, own_name: str, changes: Changes) -> None:
    import psycopg  # an optional extra

    url = database.url.render_as_string(hide_password=False).replace("+", "%20")
    while True:
        try:
            async with await psycopg.AsyncConnection.connect(url, autocommit=True) as connection:
                await connection.execute("LISTEN attachsvc")
                changes.complete = True
                changes.publish([ANYTHING])
                while True:
                    async for news in connection.notifies(timeout=_PING_INTERVAL):
                        sender, *topics = news.payload.split()
                        if sender != own_name:
                            changes.publish(topics)
                    async with asyncio.timeout(_PING_TIMEOUT):
                        await connection.execute("SELECT 1")
        except (psycopg.Error, TimeoutError) as error:
            if changes.complete:
                log.warning("database_away", detail=cause(error))
                changes.complete = False
                changes.publish([ANYTHING])
            await asyncio.sleep(0.5)
