"""Analyses of stored weights, and each sweep's report."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("sweeps", sa.Column("round", sa.Integer, nullable=False, server_default="0"))
    op.add_column(
        "sweeps", sa.Column("report_due", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.create_table(
        "analyses",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("trial_id", "sweep_id", "state")),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("round", "pack")),
        *(sa.Column(name, sa.JSON, nullable=False) for name in ("analysers", "replaced_metrics")),
        sa.Column("error", sa.Text),
        sa.PrimaryKeyConstraint("number", name="pk_analyses"),
        sa.UniqueConstraint("trial_id", "round", name="uq_analyses_trial_id_round"),
        sa.ForeignKeyConstraint(["trial_id"], ["trials.id"], name="fk_analyses_trial_id"),
        sa.ForeignKeyConstraint(["sweep_id"], ["sweeps.id"], name="fk_analyses_sweep_id"),
    )
    columns = ["sweep_id", "round", "state", "pack"]
    op.create_index("_".join(["ix_analyses", *columns]), "analyses", columns)
