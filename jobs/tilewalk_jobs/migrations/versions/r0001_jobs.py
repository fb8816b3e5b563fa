"""Create the tables of jobs, segments and devices."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, ForeignKey, Integer, String

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "jobs",
        Column("number", Integer, primary_key=True),
        Column("id", String, nullable=False, unique=True),
        Column("name", String),
        Column("group", String),
        Column("owner", String),
        Column("version", String, nullable=False),
        Column("device", String, nullable=False),
        Column("idempotency_key", String, unique=True),
        Column("spec_digest", String),
        Column("status", String, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("timed_until", Double, nullable=False),
        Column("started_at", Double),
        Column("finished_at", Double),
        Column("cancelling", Boolean, nullable=False),
        Column("extension", Integer, nullable=False),
        Column("amendments", JSON, nullable=False),
        Column("turn", Double),
        Column("attempts", Integer, nullable=False),
        Column("lease_token", String),
        Column("lease_holder", String),
        Column("lease_ends_at", Double, index=True),
        Column("checkpoint", String),
        Column("ensembles", Integer, nullable=False),
        Column("walkers", Integer, nullable=False),
        Column("converged", Boolean),
        Column("error", JSON),
        Column("progress", JSON, nullable=False),
        Column("warnings", JSON, nullable=False),
        Column("sampler", JSON, nullable=False),
        Column("stats", JSON, nullable=False),
        Column("run_timings", JSON, nullable=False),
        Column("service_timings", JSON, nullable=False),
        Column("value_names", JSON, nullable=False),
        Column("summary", JSON),
        sqlite_autoincrement=True,
    )
    op.create_index("jobs_by_status", "jobs", ["status", "number"])
    op.create_index("jobs_by_group", "jobs", ["group", "number"])
    op.create_index("jobs_by_turn", "jobs", ["turn"])
    job_id = ForeignKey("jobs.id", ondelete="CASCADE")
    op.create_table(
        "segments",
        Column("number", Integer, primary_key=True),
        Column("job_id", String, job_id, nullable=False, index=True),
        Column("name", String, nullable=False),
        Column("draws", BigInteger, nullable=False),
        Column("format", Integer, nullable=False),
    )
    op.create_table(
        "devices",
        Column("name", String, primary_key=True),
        Column("kind", String, nullable=False),
        Column("alive_until", Double, nullable=False),
    )
