"""Keys of any length are stored on both databases, and those that 0.2.0 stored are still found."""

import contextlib
import json
import random
import sqlite3
from pathlib import Path

import pytest
from alembic import command
from sqlalchemy import MetaData, Text, insert

from attachsvc.service.core.attachment.record import VolumeSet
from attachsvc.service.core.job.job import Job, JobKind
from attachsvc.service.store import schema
from attachsvc.service.store.claim import claims
from attachsvc.service.store.dataset import known_volumes
from attachsvc.service.store.job import jobs
from attachsvc.service.store.sql.database import Database, _alembic
from attachsvc.service.store.store import transact

RELEASED = Path(__file__).parents[1] / "fixtures" / "database-0.2.0.sql"
# Each is an id, a word of ours, a digest, or a name that the API bounds.
SHORT = {"id", "instance_id", "volume_id", "job_id", "snapshot_id", "reserved_volume"}
SHORT |= {"held_volume", "key", "state", "kind", "reserved_letter", "digest", "hash", "claim_name"}


def noise(length, seed=0):
    """PostgreSQL compresses an index entry, so a long one must not be repetitive."""
    dice = random.Random(seed)
    return "".join(chr(dice.randrange(0x20000, 0x2A000)) for _ in range(length))


def test_only_short_text_is_indexed():
    tables = schema.metadata.tables.values()
    indexes = [each for table in tables for each in (table.primary_key, *table.indexes)]

    indexed = {e.name for index in indexes for e in index.columns if isinstance(e.type, Text)}

    assert indexed == SHORT


def test_claims_with_the_longest_tags_are_told_apart_by_their_last_letter(do):
    tags = {noise(128, n): noise(255, n) for n in range(49)}
    first, second = (json.dumps([tags | {"last": each}, None]) for each in "ab")

    do(lambda tx: known_volumes.remember_claim(tx, first, "vol-1"))
    do(lambda tx: known_volumes.remember_claim(tx, second, "vol-2"))

    assert do(lambda tx: known_volumes.volume_had_by(tx, first)) == "vol-1"
    assert do(lambda tx: known_volumes.volume_had_by(tx, second)) == "vol-2"


def test_a_set_with_the_longest_tags_keeps_its_members(do):
    ours, other = (VolumeSet(noise(128), noise(256, 1), noise(256, seed)) for seed in (2, 3))
    do(lambda tx: known_volumes.remember_claim(tx, "a claim", "vol-1"))

    do(lambda tx: [claims.note_member(tx, ours, "vol-1") for _ in range(2)])

    assert do(lambda tx: claims.remembered_in(tx, ours)) == {"vol-1"}
    assert do(lambda tx: claims.remembered_in(tx, other)) == set()


def test_a_long_idempotency_key_finds_its_job(do):
    key = noise(2000)
    job = do(lambda tx: jobs.save(tx, Job("job-1", JobKind.DELETE, "on-call", 1), None))

    do(lambda tx: jobs.add_key(tx, job.id, key))

    assert do(lambda tx: jobs.by_key(tx, key)) == job
    assert do(lambda tx: jobs.by_key(tx, key[:-1])) is None


@pytest.fixture
def released():
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(RELEASED.read_text(encoding="utf-8"))
        connection.row_factory = sqlite3.Row
        yield connection


@pytest.fixture
def upgraded(url, released):
    """A database of either kind that held what 0.2.0 wrote, and has been migrated."""
    with contextlib.closing(Database(url)) as database:
        with database.begin(write=True) as connection:
            command.upgrade(_alembic(connection), "0006")
            (tables := MetaData()).reflect(connection)
            for name in tables.tables.keys() - {"alembic_version", "lease"}:  # those have their row
                for row in released.execute(f"SELECT * FROM {name}"):
                    connection.execute(insert(tables.tables[name]), dict(row))
        database.prepare()
        yield database


def test_the_keys_of_0_2_0_are_found_after_the_migration(released, upgraded):
    [(claim_key, volume_id)] = released.execute("SELECT * FROM claimed_volumes")
    [(key, job_id)] = released.execute("SELECT * FROM job_keys")

    def look_up(tx):
        assert known_volumes.volume_had_by(tx, claim_key) == volume_id
        assert claims.remembered_in(tx, VolumeSet("broker", "1", "db")) == {volume_id}
        assert jobs.by_key(tx, key).id == job_id

    transact(upgraded, 1, look_up)
