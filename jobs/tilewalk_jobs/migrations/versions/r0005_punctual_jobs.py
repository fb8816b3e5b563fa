"""Count a job's time against its `max_seconds`, and mark one that overruns its slices."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, false

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("jobs", Column("used_seconds", Double, nullable=False, server_default="0"))
    op.add_column("jobs", Column("overruns", Boolean, nullable=False, server_default=false()))
