"""Trials gain `micro_batch` and sigreg's views, sweeps their workers, and uploads two sides."""

import sqlalchemy as sa
from alembic import op

from cltheory_service.store.migrations.later_options import with_options_of_0009
from cltheory_service.store.migrations.rows import Store

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("uploads", sa.Column("widths", sa.JSON, nullable=False, server_default="[]"))
    store = Store()
    for sweep in store.rows("sweeps"):
        store.change("sweeps", sweep, resources=sweep["resources"] | {"workers": 1})
        if "columns" not in sweep["definition"]:  # An imported table has only its own.
            for trial in store.rows("trials", sweep_id=sweep["id"]):
                store.change("trials", trial, parameters=with_options_of_0009(trial["parameters"]))
