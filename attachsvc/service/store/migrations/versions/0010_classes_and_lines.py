"""The inventory is indexed by class, and the claims that wait for a pool by what they want."""

import json

from alembic import op
from sqlalchemy import Column, Text, text

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    """No release has stored a claim that waits, and one without a line only costs more to plan."""
    op.add_column("claims", Column("line", Text))
    op.create_index("claims_line", "claims", ["line", "place", "instance_id"])

    op.add_column("inventory", Column("class_name", Text))
    connection = op.get_bind()
    bodies = connection.execute(text("SELECT volume_id, body FROM inventory")).all()
    classes = [
        {"id": volume_id, "name": name}
        for volume_id, body in bodies
        if (name := json.loads(body)["volume"].get("tags", {}).get("attachsvc:class")) is not None
    ]
    if classes:
        fill = text("UPDATE inventory SET class_name = :name WHERE volume_id = :id")
        connection.execute(fill, classes)
    op.create_index("inventory_class", "inventory", ["class_name"])
