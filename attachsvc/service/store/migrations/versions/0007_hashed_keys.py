"""Idempotency keys are indexed by their digests."""

import hashlib

from alembic import op
from sqlalchemy import Column, Index, Text, text

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    """The table is made anew with its rows, since SQLite cannot change a primary key."""
    rows = op.get_bind().execute(text("SELECT * FROM job_keys")).mappings().all()
    op.drop_table("job_keys")
    table = op.create_table(
        "job_keys",
        Column("digest", Text, primary_key=True),
        Column("idempotency_key", Text, nullable=False),
        Column("job_id", Text, nullable=False),
        Index("job_keys_job", "job_id"),
    )
    op.bulk_insert(table, [{**row, "digest": _digest(row["idempotency_key"])} for row in rows])


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
