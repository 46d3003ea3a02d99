"""Searches, checkpoints, reuse, sharing between users, and deletion."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_TIME = sa.DateTime(timezone=True)


def _add(table: str, **columns: tuple[Any, Any]) -> None:
    """Each column has its type, and the value for existing rows. None makes it optional."""
    for name, (kind, value) in columns.items():
        op.add_column(table, sa.Column(name, kind, nullable=value is None, server_default=value))


def _create(table: str, required: dict[str, Any], *others: Any) -> None:
    number = {"number": sa.BigInteger().with_variant(sa.Integer, "sqlite")}
    columns = (sa.Column(name, kind, nullable=False) for name, kind in (number | required).items())
    op.create_table(table, *columns, *others, sa.PrimaryKeyConstraint("number", name=f"pk_{table}"))


def upgrade() -> None:
    count, seconds, owner = (sa.Integer, "0"), (sa.Double, "0"), (sa.Text, "local")
    _add("sweeps", owner=owner, unproposed=count, epoch=count, slots=count)
    _add("sweeps", extensions=(sa.JSON, "[]"), definition=(sa.JSON, "{}"), policy=(sa.JSON, "{}"))
    _add("sweeps", cancelled=(sa.Boolean, sa.false()), waiting=(sa.Text, None))
    _add("trials", configuration=(sa.Text, ""), draw=(sa.JSON, None), rungs=(sa.JSON, "[]"))
    _add("trials", failures=count, seconds=seconds, checkpoints=(sa.JSON, "[]"))
    _add("trials", reused_from=(sa.Text, None), due_since=(_TIME, None))
    _add("trials", run_generation=(sa.Integer, "1"), evictions=count)
    _add("analyses", failures=count, seconds=seconds)
    _add("uploads", owner=owner)
    op.create_index("ix_trials_sweep_id_configuration", "trials", ["sweep_id", "configuration"])
    op.execute("UPDATE trials SET run_generation = attempt")
    op.execute("UPDATE trials SET due_since = CURRENT_TIMESTAMP WHERE mirror_due")
    op.execute(
        "UPDATE sweeps SET definition = spec, cancelled = EXISTS (SELECT 1 FROM trials "
        "WHERE trials.sweep_id = sweeps.id AND trials.state = 'cancelled')"
    )
    _create(
        "tokens",
        dict.fromkeys(("name", "user", "sha256"), sa.Text)
        | {"admin": sa.Boolean, "created_at": _TIME},
        sa.Column("revoked_at", _TIME),
        sa.UniqueConstraint("sha256", name="uq_tokens_sha256"),
    )
    op.create_index("ix_tokens_name", "tokens", ["name"])
    _create(
        "deletions",
        dict.fromkeys(("sweep_id", "name"), sa.Text),
        sa.Column("mlflow_experiment_id", sa.Text),
    )
