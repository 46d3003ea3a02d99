"""Regression targets, streamed folders, and what was found in reading a data set."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for name in ("regression", "streamed"):
        column = sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())
        op.add_column("uploads", column)
    for name in ("class_names", "class_sizes", "notes"):
        op.add_column("uploads", sa.Column(name, sa.JSON, nullable=False, server_default="[]"))
