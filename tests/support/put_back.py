"""Copying a database's rows as a disk's snapshot would, and putting them back later."""

import asyncio

from attachsvc.common.access import ANYONE
from attachsvc.service.store import schema

PRIMARY, LONG = {"role": "primary"}, 16 * 60


def rows_of(world):
    with world.database.begin(write=False) as connection:
        tables = schema.metadata.sorted_tables
        return {e: [dict(row) for row in connection.execute(e.select()).mappings()] for e in tables}


def load(world, rows):
    with world.database.begin(write=True) as connection:
        for table, its_rows in rows.items():
            connection.execute(table.delete())
            if its_rows:
                connection.execute(table.insert(), its_rows)


async def put_back(world, rows, after=LONG):
    world.replica.kill()
    await asyncio.sleep(after)
    load(world, rows)
    world.ec2._tokens.clear()  # EC2 keeps client tokens for some hours only
    await world.start()


def rows_at_every_write(world):
    """A list that grows by the database's rows at each write, until the next restart."""
    seen, replica = [], world.replica

    def note(writer, moment):
        if writer is replica and moment == "after":
            seen.append(rows_of(world))

    world.on_write = note
    return seen


def claim(world, instance):
    return world.claim("db", instance, PRIMARY, unique=True, class_name="db", wait=3000)


def release(world, instance):
    return world.ask(lambda it: it.claims.release(ANYONE, instance, "db", 300))
