"""Sweeps, trials, measurements, artefacts and uploads."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_TIME = sa.DateTime(timezone=True)


def _table(name: str, required: dict[str, Any], optional: dict[str, Any], *rules: Any) -> None:
    op.create_table(
        name,
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        *(sa.Column(column, kind, nullable=False) for column, kind in required.items()),
        *(sa.Column(column, kind) for column, kind in optional.items()),
        sa.PrimaryKeyConstraint("number", name=f"pk_{name}"),
        *rules,
    )


def _unique(table: str, *columns: str) -> sa.UniqueConstraint:
    return sa.UniqueConstraint(*columns, name="_".join(("uq", table, *columns)))


def _refers(table: str, column: str, target: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], [target], name=f"fk_{table}_{column}")


def _index(table: str, *columns: str) -> None:
    op.create_index("_".join(("ix", table, *columns)), table, list(columns))


def upgrade() -> None:
    _table(
        "sweeps",
        dict.fromkeys(("id", "name", "state"), sa.Text)
        | dict.fromkeys(("spec", "resources", "warnings", "varying"), sa.JSON)
        | {"created_at": _TIME},
        {"idempotency_key": sa.Text, "ended_at": _TIME, "mlflow_experiment_id": sa.Text},
        _unique("sweeps", "id"),
        _unique("sweeps", "idempotency_key"),
    )
    _index("sweeps", "state")

    _table(
        "trials",
        dict.fromkeys(("id", "sweep_id", "state", "fingerprint", "data_hash"), sa.Text)
        | dict.fromkeys(("pack", "seed", "numerics_version", "steps", "step"), sa.Integer)
        | dict.fromkeys(("attempt", "revision"), sa.Integer)
        | dict.fromkeys(("parameters", "analysers", "cautions", "notes"), sa.JSON)
        | dict.fromkeys(("uses_upload", "mirror_due"), sa.Boolean)
        | {"mirrored_until": sa.BigInteger},
        {"error": sa.Text, "provenance": sa.JSON, "mlflow_run_id": sa.Text}
        | dict.fromkeys(("started_at", "ended_at"), _TIME),
        _unique("trials", "id"),
        _refers("trials", "sweep_id", "sweeps.id"),
    )
    _index("trials", "fingerprint")
    _index("trials", "sweep_id", "number")
    _index("trials", "sweep_id", "state", "pack")
    _index("trials", "mirror_due", "number")

    _table(
        "measurements",
        dict.fromkeys(("trial_id", "metric", "layer"), sa.Text)
        | {"step": sa.Integer, "value": sa.Double, "recorded_at": _TIME},
        {},
        _unique("measurements", "trial_id", "step", "metric", "layer"),
        _refers("measurements", "trial_id", "trials.id"),
    )

    _table(
        "artifacts",
        dict.fromkeys(("trial_id", "name", "key", "sha256"), sa.Text) | {"size": sa.BigInteger},
        {},
        _unique("artifacts", "trial_id", "name"),
        _refers("artifacts", "trial_id", "trials.id"),
    )

    _table(
        "uploads",
        dict.fromkeys(("name", "data_hash"), sa.Text)
        | dict.fromkeys(("train_size", "held_out_size"), sa.Integer)
        | {"shape": sa.JSON, "uploaded_at": _TIME},
        {"classes": sa.Integer},
        _unique("uploads", "name"),
    )
