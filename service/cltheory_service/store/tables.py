"""The schema. Any change needs a migration, and a test fails until it has one."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Text,
    TypeDecorator,
    UniqueConstraint,
    false,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

HIDDEN = "hidden"
"""The state of a sweep that is being stored or deleted, a batch at a time. Nobody sees it."""


def now() -> datetime:
    return datetime.now(UTC)


class _UtcTime(TypeDecorator[datetime]):
    """SQLite drops the time zone, so it is put back."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC)


class _Text(TypeDecorator[str]):
    """PostgreSQL refuses a NUL, which may come in a URL or in a worker's traceback."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\N{REPLACEMENT CHARACTER}")


class Table(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_N_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map = {  # noqa: RUF012
        str: _Text,
        float: Double,
        datetime: _UtcTime,
        dict[str, Any]: JSON(none_as_null=True),
        list[Any]: JSON,
    }

    number: Mapped[int] = mapped_column(
        BigInteger().with_variant(Integer, "sqlite"), primary_key=True, sort_order=-1
    )
    """The order of insertion, and the cursor for paging."""


class SweepRow(Table):
    __tablename__ = "sweeps"

    id: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    state: Mapped[str] = mapped_column(index=True)
    spec: Mapped[dict[str, Any]]
    resources: Mapped[dict[str, Any]]
    warnings: Mapped[list[Any]]
    varying: Mapped[list[Any]]
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    ended_at: Mapped[datetime | None]
    mlflow_experiment_id: Mapped[str | None]
    round: Mapped[int] = mapped_column(default=0, server_default="0")
    """How often it has been reopened to analyse its stored weights."""
    report_due: Mapped[bool] = mapped_column(default=False, server_default=false())
    """Whether it has ended since MLflow last got its report."""

    owner: Mapped[str] = mapped_column(server_default="local")
    extensions: Mapped[list[Any]] = mapped_column(default=list, server_default="[]")
    definition: Mapped[dict[str, Any]] = mapped_column(server_default="{}")
    policy: Mapped[dict[str, Any]] = mapped_column(server_default="{}")
    unproposed: Mapped[int] = mapped_column(server_default="0")
    search_ended: Mapped[str | None]
    """The warning that says why its search ended early. It outlasts an extension."""
    cancelled: Mapped[bool] = mapped_column(default=False, server_default=false())
    """Whether cancelling the sweep as a whole cut any training short."""
    epoch: Mapped[int] = mapped_column(default=0, server_default="0")
    """Rises with each new driver. Only the one that holds the current number may write."""
    slots: Mapped[int] = mapped_column(default=0, server_default="0")
    waiting: Mapped[str | None]
    settlement: Mapped[dict[str, Any] | None]


class TrialRow(Table):
    __tablename__ = "trials"
    __table_args__ = (
        Index(None, "sweep_id", "number"),
        Index(None, "sweep_id", "state", "pack"),
        Index(None, "mirror_due", "number"),
        Index(None, "sweep_id", "configuration"),
    )

    id: Mapped[str] = mapped_column(unique=True)
    sweep_id: Mapped[str] = mapped_column(ForeignKey("sweeps.id"))
    pack: Mapped[int]
    seed: Mapped[int]
    parameters: Mapped[dict[str, Any]]
    analysers: Mapped[dict[str, Any]]
    fingerprint: Mapped[str] = mapped_column(index=True)
    numerics_version: Mapped[int]
    data_hash: Mapped[str]
    uses_upload: Mapped[bool]
    cautions: Mapped[list[Any]]
    steps: Mapped[int]
    configuration: Mapped[str] = mapped_column(server_default="")
    draw: Mapped[dict[str, Any] | None]
    rungs: Mapped[list[Any]] = mapped_column(server_default="[]")
    reused_from: Mapped[str | None]

    state: Mapped[str] = mapped_column(default="queued")
    attempt: Mapped[int] = mapped_column(default=1)
    failures: Mapped[int] = mapped_column(default=0, server_default="0")
    """Since it last saved a checkpoint at a new step."""
    evictions: Mapped[int] = mapped_column(default=0, server_default="0")
    """Likewise: how often its worker was killed for not making way."""
    checkpoints: Mapped[list[Any]] = mapped_column(default=list, server_default="[]")
    step: Mapped[int] = mapped_column(default=0)
    seconds: Mapped[float] = mapped_column(default=0, server_default="0")
    error: Mapped[str | None]
    notes: Mapped[list[Any]] = mapped_column(default=list)
    withdrawn: Mapped[list[Any]] = mapped_column(server_default="[]")
    incomplete: Mapped[list[Any]] = mapped_column(server_default="[]")
    provenance: Mapped[dict[str, Any] | None]
    started_at: Mapped[datetime | None]
    ended_at: Mapped[datetime | None]

    revision: Mapped[int] = mapped_column(default=0)
    """Rises with each change that MLflow should see."""
    mirror_due: Mapped[bool] = mapped_column(default=False)
    due_since: Mapped[datetime | None]
    run_generation: Mapped[int] = mapped_column(default=1, server_default="1")
    """Rises when its run holds what SQL no longer does, and so must give way to a new one."""
    mlflow_run_id: Mapped[str | None]
    mirrored_until: Mapped[int] = mapped_column(BigInteger, default=0)
    """The number of the last measurement that MLflow has."""


class AnalysisRow(Table):
    """A request to analyse one finished trial's stored weights."""

    __tablename__ = "analyses"
    __table_args__ = (
        UniqueConstraint("trial_id", "round"),
        Index(None, "sweep_id", "round", "state", "pack"),
    )

    trial_id: Mapped[str] = mapped_column(ForeignKey("trials.id"))
    sweep_id: Mapped[str] = mapped_column(ForeignKey("sweeps.id"))
    round: Mapped[int]
    pack: Mapped[int]
    analysers: Mapped[dict[str, Any]]
    replaced_metrics: Mapped[list[Any]]
    """Those whose stored values came from other options, and give way."""
    state: Mapped[str] = mapped_column(default="queued")
    error: Mapped[str | None]
    failures: Mapped[int] = mapped_column(default=0, server_default="0")
    seconds: Mapped[float] = mapped_column(default=0, server_default="0")


class MeasurementRow(Table):
    __tablename__ = "measurements"
    __table_args__ = (UniqueConstraint("trial_id", "step", "metric", "layer"),)

    trial_id: Mapped[str] = mapped_column(ForeignKey("trials.id"))
    metric: Mapped[str]
    step: Mapped[int]
    layer: Mapped[str]
    value: Mapped[float]
    held_out: Mapped[dict[str, Any] | None]
    recorded_at: Mapped[datetime]


class ArtifactRow(Table):
    __tablename__ = "artifacts"
    __table_args__ = (UniqueConstraint("trial_id", "name"),)

    trial_id: Mapped[str] = mapped_column(ForeignKey("trials.id"))
    name: Mapped[str]
    key: Mapped[str]
    size: Mapped[int] = mapped_column(BigInteger)
    sha256: Mapped[str]


class UploadRow(Table):
    __tablename__ = "uploads"

    name: Mapped[str] = mapped_column(unique=True)
    data_hash: Mapped[str]
    shape: Mapped[list[Any]]
    classes: Mapped[int | None]
    train_size: Mapped[int]
    held_out_size: Mapped[int]
    uploaded_at: Mapped[datetime]
    owner: Mapped[str] = mapped_column(server_default="local")
    regression: Mapped[bool] = mapped_column(server_default=false())
    streamed: Mapped[bool] = mapped_column(server_default=false())
    class_names: Mapped[list[Any]] = mapped_column(server_default="[]")
    class_sizes: Mapped[list[Any]] = mapped_column(server_default="[]")
    notes: Mapped[list[Any]] = mapped_column(server_default="[]")
    widths: Mapped[list[Any]] = mapped_column(server_default="[]")


class ContentRow(Table):
    """One version of a user's data set. The storage may hold it for as long as this row exists."""

    __tablename__ = "contents"

    data_hash: Mapped[str] = mapped_column(unique=True)
    warnings: Mapped[list[Any]]


class TokenRow(Table):
    __tablename__ = "tokens"

    name: Mapped[str] = mapped_column(index=True)
    user: Mapped[str]
    admin: Mapped[bool]
    sha256: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    revoked_at: Mapped[datetime | None]


class PassRow(Table):
    """A browser's sign-in."""

    __tablename__ = "passes"

    token: Mapped[int] = mapped_column(
        BigInteger().with_variant(Integer, "sqlite"), ForeignKey("tokens.number")
    )
    sha256: Mapped[str] = mapped_column(unique=True)
    expires_at: Mapped[datetime]


class DeletionRow(Table):
    """A deleted sweep whose files or MLflow experiment may remain."""

    __tablename__ = "deletions"

    sweep_id: Mapped[str]
    name: Mapped[str]
    mlflow_experiment_id: Mapped[str | None]
