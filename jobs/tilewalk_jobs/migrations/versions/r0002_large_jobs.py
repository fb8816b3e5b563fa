"""Give summaries a table of their own, and segments a stride and a size."""

import sqlite3

from alembic import op
from sqlalchemy import BigInteger, Column, ForeignKey, String, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for name in ("stride", "size"):
        op.add_column("segments", Column(name, BigInteger, nullable=False, server_default="0"))
    op.create_table(
        "summaries",
        Column("job_id", String, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        Column("text", Text, nullable=False),
    )
    op.execute(
        "INSERT INTO summaries (job_id, text) "
        "SELECT id, CAST(summary AS TEXT) FROM jobs WHERE summary IS NOT NULL"
    )
    if op.get_bind().dialect.name == "sqlite" and sqlite3.sqlite_version_info < (3, 35):
        op.execute("UPDATE jobs SET summary = NULL")  # it cannot drop a column
    else:
        op.drop_column("jobs", "summary")
