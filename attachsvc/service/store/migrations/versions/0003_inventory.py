"""The inventory of volumes, and the volumes that were claimed as part of a set."""

from alembic import op
from sqlalchemy import Boolean, Column, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "inventory",
        Column("volume_id", Text, primary_key=True),
        Column("state", Text, nullable=False),
        Column("zone", Text, nullable=False),
        Column("tags", Text, nullable=False),
        Column("set_aside", Boolean, nullable=False),
        Column("body", Text, nullable=False),
    )
    op.create_table(
        "set_members",
        Column("set_name", Text, primary_key=True),
        Column("volume_id", Text, primary_key=True),
    )
    op.create_index("attachments_recent", "attachments", ["state", "updated_at"])
