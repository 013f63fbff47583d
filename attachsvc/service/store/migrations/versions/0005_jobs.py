"""Jobs, what they have done to volumes and snapshots, and the volume of each unique claim."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, Index, Text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "jobs",
        Column("id", Text, primary_key=True),
        Column("state", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("updated_at", Double, nullable=False),
        Column("group_name", Text, nullable=False),
        Column("reserves_places", Boolean, nullable=False),
        Column("instance_id", Text),
        Column("claim_name", Text),
        Column("body", Text, nullable=False),
        Index("jobs_state", "state", "created_at"),
        Index("jobs_created", "created_at", "id"),
        Index("jobs_claim", "instance_id", "claim_name"),
    )
    op.create_table(
        "job_keys",
        Column("idempotency_key", Text, primary_key=True),
        Column("job_id", Text, nullable=False),
        Index("job_keys_job", "job_id"),
    )
    op.create_table(
        "job_volumes",
        Column("job_id", Text, primary_key=True),
        Column("volume_id", Text, primary_key=True),
        Column("held_volume", Text),
        Index("job_volumes_volume", "volume_id"),
        Index("job_volumes_held", "held_volume", unique=True),
    )
    op.create_table(
        "lifecycles",
        Column("volume_id", Text, primary_key=True),
        Column("class_name", Text),
        Column("made_at", Double),
        Column("replaced_at", Double),
        Column("gone", Boolean, nullable=False),
        Column("has_snapshot", Boolean, nullable=False),
        Column("growth_blocked", Boolean, nullable=False),
        Column("body", Text, nullable=False),
        Index("lifecycles_made", "made_at"),
        Index("lifecycles_replaced", "replaced_at"),
    )
    op.create_table(
        "made_snapshots",
        Column("snapshot_id", Text, primary_key=True),
        Column("job_id", Text, nullable=False),
    )
    op.create_table(
        "claimed_volumes",
        Column("claim_key", Text, primary_key=True),
        Column("volume_id", Text, nullable=False),
        Index("claimed_volumes_volume", "volume_id"),
    )
