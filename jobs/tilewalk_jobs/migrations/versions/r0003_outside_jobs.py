"""Let a job wait for the values of a batch of points."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, ForeignKey, LargeBinary, String, false

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("jobs", Column("waiting", Boolean, nullable=False, server_default=false()))
    op.create_table(
        "batches",
        Column("job_id", String, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        Column("parameters", JSON, nullable=False),
        Column("first", BigInteger, nullable=False),
        Column("points", LargeBinary, nullable=False),
        Column("slots", LargeBinary, nullable=False),
        Column("probes", JSON, nullable=False),
        Column("probe_calls", BigInteger, nullable=False),
    )
