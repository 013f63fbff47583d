"""An event tells its attachment's state, and events can be found by kind."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("events", Column("state", Text))
    op.create_index("events_kind", "events", ["kind", "id"])
