"""The mounts that agents report, which agents have fallen silent, and each volume's group."""

import json

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text, false, text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "mounts",
        Column("instance_id", Text, primary_key=True),
        Column("position", Integer, primary_key=True, autoincrement=False),
        Column("workload", Text),
        Column("path", Text),
        Column("volume_id", Text),
        Column("state", Text, nullable=False),
        Column("reason", Text, nullable=False),
        Column("size_bytes", BigInteger),
        Column("used_bytes", BigInteger),
        Column("usage", Double),
    )
    op.create_index("mounts_volume", "mounts", ["volume_id"])
    op.create_index("mounts_state", "mounts", ["state", "instance_id", "position"])
    op.add_column(
        "instances", Column("agent_silent", Boolean, nullable=False, server_default=false())
    )
    op.add_column("inventory", Column("group_name", Text))
    connection = op.get_bind()
    for volume_id, body in connection.execute(text("SELECT volume_id, body FROM inventory")).all():
        connection.execute(
            text("UPDATE inventory SET group_name = :name WHERE volume_id = :id"),
            {"name": json.loads(body)["volume"]["tags"].get("attachsvc:group"), "id": volume_id},
        )
