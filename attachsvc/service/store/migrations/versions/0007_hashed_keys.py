"""Claims' keys, sets' names and idempotency keys are indexed by their digests."""

import hashlib

from alembic import op
from sqlalchemy import Column, Index, Text, text

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    _rebuild(
        "claimed_volumes",
        Column("digest", Text, primary_key=True),
        Column("claim_key", Text, nullable=False),
        Column("volume_id", Text, nullable=False),
        Index("claimed_volumes_volume", "volume_id"),
        hashing="claim_key",
    )
    _rebuild(
        "set_members",
        Column("digest", Text, primary_key=True),
        Column("set_name", Text, nullable=False),
        Column("volume_id", Text, primary_key=True),
        hashing="set_name",
    )
    _rebuild(
        "job_keys",
        Column("digest", Text, primary_key=True),
        Column("idempotency_key", Text, nullable=False),
        Column("job_id", Text, nullable=False),
        Index("job_keys_job", "job_id"),
        hashing="idempotency_key",
    )


def _rebuild(name: str, *parts: Column[str] | Index, hashing: str) -> None:
    """Make the table anew with its rows, since SQLite cannot change a primary key."""
    rows = op.get_bind().execute(text(f"SELECT * FROM {name}")).mappings().all()
    op.drop_table(name)
    op.bulk_insert(
        op.create_table(name, *parts),
        [{**row, "digest": hashlib.sha256(row[hashing].encode()).hexdigest()} for row in rows],
    )
