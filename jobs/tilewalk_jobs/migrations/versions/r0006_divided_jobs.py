"""Let shards of a job's ensembles have leases of their own."""

from typing import Any

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, ForeignKey, Integer, String, false

revision = "0006"
down_revision = "0005"


def _job_id() -> Column[Any]:
    key = ForeignKey("jobs.id", ondelete="CASCADE")
    return Column("job_id", String, key, nullable=False, index=True)


def upgrade() -> None:
    op.add_column("jobs", Column("division", JSON(none_as_null=True)))
    op.add_column("jobs", Column("awaits_shards", Boolean, nullable=False, server_default=false()))
    op.create_table(
        "shards",
        Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        _job_id(),
        Column("first", Integer, nullable=False),
        Column("count", Integer, nullable=False),
        Column("steps", BigInteger, nullable=False),
        Column("piece", String),
        Column("is_open", Boolean, nullable=False),
        Column("attempts", Integer, nullable=False),
        Column("lease_token", String),
        Column("lease_holder", String),
        Column("lease_ends_at", Double, index=True),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "pieces",
        Column("name", String, primary_key=True),
        _job_id(),
        Column("first", Integer, nullable=False),
        Column("steps", BigInteger, nullable=False),
    )
