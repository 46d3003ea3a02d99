"""A sweep remembers what `settle` has done to it."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("sweeps", sa.Column("settlement", sa.JSON(none_as_null=True)))
