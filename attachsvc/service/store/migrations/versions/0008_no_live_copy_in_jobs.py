"""A class's deletion no longer names one live copy: it looks up all of them before each call."""

import json

from alembic import op
from sqlalchemy import text

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    connection = op.get_bind()
    for job_id, body in connection.execute(text("SELECT id, body FROM jobs")).all():
        fields = {name: value for name, value in json.loads(body).items() if name != "live_copy"}
        rewrite = text("UPDATE jobs SET body = :body WHERE id = :id")
        connection.execute(rewrite, {"id": job_id, "body": json.dumps(fields)})
