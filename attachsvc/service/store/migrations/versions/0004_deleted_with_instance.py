"""Count each instance's data volumes that its termination would delete.

The next sweep fills the column in.
"""

from alembic import op
from sqlalchemy import Column, Integer

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    column = Column("deleted_with_it", Integer, nullable=False, server_default="0")
    op.add_column("instances", column)
