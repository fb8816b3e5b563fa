"""Let a device say that its worker cannot reach the broker."""

from alembic import op
from sqlalchemy import Column, String

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("devices", Column("broker_problem", String))
