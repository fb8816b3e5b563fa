"""Create the tables."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, ForeignKey, Integer, String, text

revision = "0001"
down_revision = None


_SERIAL = BigInteger().with_variant(Integer, "sqlite")


def upgrade() -> None:
    _create_jobs()
    _create_accounts()
    _create_datasets()


def _create_datasets() -> None:
    op.create_table(
        "datasets",
        Column("number", _SERIAL, primary_key=True),
        Column("id", String, nullable=False, unique=True),
        Column("owner", String, nullable=False),
        Column("stored_bytes", BigInteger, nullable=False),
        Column("filename", String, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("variables", JSON, nullable=False),
        Column("warnings", JSON, nullable=False),
        Column("key_digest", String, unique=True),
        Column("upload_digest", String, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("datasets_by_owner", "datasets", ["owner", "number"])


def _create_jobs() -> None:
    op.create_table(
        "jobs",
        Column("number", _SERIAL, primary_key=True),
        Column("id", String, nullable=False, unique=True),
        Column("name", String),
        Column("group", String),
        Column("owner", String, nullable=False),
        Column("stored_bytes", BigInteger, nullable=False),
        Column("version", String, nullable=False),
        Column("device", String, nullable=False),
        Column("idempotency_key", String),
        Column("is_large", Boolean, nullable=False),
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
        Column("crashes", Integer, nullable=False),
        Column("lease_token", String),
        Column("lease_holder", String),
        Column("lease_ends_at", Double, index=True),
        Column("checkpoint", String),
        Column("checkpoint_bytes", BigInteger, nullable=False),
        Column("ensembles", Integer, nullable=False),
        Column("walkers", Integer, nullable=False),
        Column("converged", Boolean),
        Column("error", JSON),
        Column("progress", JSON, nullable=False),
        Column("warnings", JSON, nullable=False),
        Column("service_warnings", JSON, nullable=False),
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
    searched = ["number", "converged", "name", "group", "id"]
    op.create_index("jobs_by_owner", "jobs", ["owner", *searched])
    op.create_index("jobs_by_number", "jobs", searched)
    op.create_index("jobs_by_owner_and_status", "jobs", ["owner", "status", "number"])
    op.create_index("jobs_by_key", "jobs", ["owner", "idempotency_key"], unique=True)
    op.create_index("jobs_by_cancelling", "jobs", ["cancelling"])
    active, order = text("turn IS NOT NULL"), ["owner", "device", "turn", "number"]
    op.create_index("jobs_by_turn", "jobs", order, sqlite_where=active, postgresql_where=active)
    job_id = ForeignKey("jobs.id", ondelete="CASCADE")
    op.create_table(
        "segments",
        Column("number", _SERIAL, primary_key=True),
        Column("job_id", String, job_id, nullable=False, index=True),
        Column("name", String, nullable=False),
        Column("draws", BigInteger, nullable=False),
        Column("format", Integer, nullable=False),
    )
    op.create_table(
        "devices",
        Column("name", String, primary_key=True),
        Column("kind", String, nullable=False),
        Column("version", String, nullable=False),
        Column("alive_until", Double, nullable=False),
        Column("ready", Boolean, nullable=False),
        Column("stopping", Boolean, nullable=False),
        Column("problem", String),
        Column("drained", Boolean, nullable=False),
    )
    op.create_table(
        "installation",
        Column("id", String, primary_key=True),
        Column("version", String, nullable=False),
        Column("store_marked", Boolean, nullable=False),
    )


def _create_accounts() -> None:
    op.create_table(
        "users",
        Column("name", String, primary_key=True),
        Column("admin", Boolean, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("quotas", JSON, nullable=False),
    )
    op.create_table(
        "tokens",
        Column("digest", String, primary_key=True),
        Column("user", String, ForeignKey("users.name"), nullable=False),
        Column("created_at", Double, nullable=False),
    )
    op.create_table(
        "ledgers",
        Column("owner", String, primary_key=True),
        Column("stored_bytes", BigInteger, nullable=False),
    )
    op.create_table(
        "device_days",
        Column("owner", String, primary_key=True),
        Column("day", Integer, primary_key=True),
        Column("seconds", Double, nullable=False),
    )
    op.create_table(
        "shares",
        Column("owner", String, primary_key=True),
        Column("kind", String, primary_key=True),
        Column("tag", Double, nullable=False),
        Column("picked_tag", Double, nullable=False),
        Column("job_tag", Double, nullable=False),
    )
