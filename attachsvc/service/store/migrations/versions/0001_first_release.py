"""The first release's tables."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "meta",
        Column("key", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
    op.create_table(
        "attachments",
        Column("instance_id", Text, primary_key=True),
        Column("volume_id", Text, primary_key=True),
        Column("state", Text, nullable=False),
        Column("listed", Boolean, nullable=False),
        Column("active", Boolean, nullable=False),
        Column("revoked", Boolean, nullable=False),
        Column("reserved_letter", Text),
        Column("reserved_volume", Text),
        Column("unfinished_since", Double),
        Column("updated_at", Double, nullable=False),
        Column("body", Text, nullable=False),
        Index("attachments_letter", "instance_id", "reserved_letter", unique=True),
        Index("attachments_exclusive", "reserved_volume", unique=True),
        Index("attachments_volume", "volume_id"),
        Index("attachments_active", "active"),
        Index("attachments_state", "state", "instance_id", "volume_id"),
    )
    op.create_table(
        "instances",
        Column("instance_id", Text, primary_key=True),
        Column("state", Text),
        Column("search_text", Text, nullable=False),
        Column("quarantined", Integer, nullable=False),
        Column("mounts_reported_at", Double),
        Column("body", Text, nullable=False),
    )
    op.create_table(
        "volumes",
        Column("volume_id", Text, primary_key=True),
        Column("body", Text, nullable=False),
    )
    op.create_table(
        "events",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("at", Double, nullable=False),
        Column("kind", Text, nullable=False),
        Column("actor", Text, nullable=False),
        Column("instance_id", Text),
        Column("volume_id", Text),
        Column("device", Text),
        Column("detail", Text, nullable=False),
        Column("reason", Text),
        Column("code", Text),
        Column("aws_request_id", Text),
        Index("events_instance", "instance_id", "id"),
        Index("events_volume", "volume_id", "id"),
        Index("events_at", "at"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "tokens",
        Column("id", Text, primary_key=True),
        Column("hash", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("role", Text, nullable=False),
        Column("instance_id", Text),
        Column("created_at", Double, nullable=False),
        Column("expires_at", Double),
        Column("from_login", Boolean, nullable=False),
        Index("tokens_hash", "hash", unique=True),
        Index("tokens_instance", "instance_id"),
    )
    op.create_table(
        "lease",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("holder", Text, nullable=False),
        Column("expires_at", Double, nullable=False),
        Column("swept_at", Double, nullable=False),
    )
    op.execute("INSERT INTO lease VALUES (1, '', 0, 0)")
