"""What the API returns. These shapes are public: add to them, and never change or remove."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from cltheory_service.cluster.resources import NodeState, Resources
from cltheory_service.records import (
    LOCAL_USER,
    AnalysisState,
    RegistrationState,
    Settling,
    SweepState,
    TrialState,
    Withdrawn,
)

Item = TypeVar("Item")
Source = TypeVar("Source")


class Schema(BaseModel):
    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True, defer_build=True)


class Page(Schema, Generic[Item]):
    items: list[Item]
    next: str | None = None
    """Pass it as `cursor` for the next page. Null on the last."""


def page(
    found: Sequence[Source],
    limit: int,
    show: Callable[[Source], Item],
    number: Callable[[Source], int],
) -> Page[Item]:
    """`found` holds one more than `limit` if there is a next page."""
    cursor = str(number(found[limit - 1])) if len(found) > limit else None
    return Page(items=[show(one) for one in found[:limit]], next=cursor)


def page_of(items: Sequence[Item], limit: int | None, cursor: str | None) -> Page[Item]:
    """Of a list that is worked out whole. Without a limit, all the rest."""
    start = int(cursor or 0)
    stop = len(items) if limit is None else start + limit
    return Page(items=list(items[start:stop]), next=str(stop) if stop < len(items) else None)


class TrialCounts(Schema):
    total: int
    reused: int = 0
    """Those that copy an earlier finished trial. They count under their states as well."""
    queued: int = 0
    running: int = 0
    finished: int = 0
    diverged: int = 0
    stopped: int = 0
    failed: int = 0
    cancelled: int = 0


class AnalysisCounts(Schema):
    total: int = 0
    queued: int = 0
    running: int = 0
    finished: int = 0
    failed: int = 0
    cancelled: int = 0


class SweepLinks(Schema):
    mlflow: str
    ray: str
    results: str
    report: str


class SweepStatus(Schema):
    id: str
    state: SweepState
    trials: TrialCounts
    analyses: AnalysisCounts
    """One for each trial that the latest request to `/analyse` found work for."""
    progress: float
    """From 0 to 1, by training steps, or by those analyses. What has ended counts in full."""
    mlflow_pending: int
    """Trials that are not yet mirrored in full, including those that have yet to end."""
    slots: int = 0
    """How many packs it may run at once."""
    waiting: str | None = None
    """Why none of its work is running, unless it is paused or has ended."""
    seconds_left: float | None = None
    """An estimate, from its pace so far and its slots."""
    ended_at: datetime | None


class SweepOut(SweepStatus):
    """A sweep, with its spec, state and progress at the time of the request.

    \f
    The public name of this class is `cltheory.Sweep`. `Client.submit`, `Client.wait` and
    `Study.sweep` return one. It does not update itself: call `Client.sweep` for the current state.

    Attributes:
        id: The id that methods, commands and routes take.
        state: `queued`, `running`, `paused`, `finished` or `cancelled`. `finished` means only that
            every trial has ended.
        trials: The number of trials in `total` and in each state, such as `finished` or `failed`.
        progress: The fraction of the work that is done, from 0 to 1.
        warnings: What to know before relying on the results.
        spec: The spec as it was submitted. `extensions` lists later additions.
        links: The URLs of its `report`, its `results`, and its pages in `mlflow` and `ray`.
        ended_at: When it ended, or None.

    Example:
        >>> import cltheory
        >>> grid = {"encoder": "linear", "d": [4, 8, 16], "steps": 20}
        >>> spec = {"parameters": grid, "seeds": 3, "analysers": {"spectrum": {"samples": 512}}}
        >>> study = cltheory.run(spec, progress=False)
        >>> study.sweep.state, study.sweep.trials.finished, study.sweep.trials.failed
        ('finished', 9, 0)
    """

    name: str
    notes: str
    owner: str = LOCAL_USER
    priority: int = 0
    warnings: list[str]
    links: SweepLinks
    resources: Resources
    spec: dict[str, Any]
    """As it was sent."""
    extensions: list[dict[str, Any]] = []
    settlement: Settling | None = None
    """What `settle` has done to it."""
    imported: Literal["table", "bundle"] | None = None
    """What it was imported from, if it did not run here."""
    created_at: datetime


class PlanOut(Schema):
    """What a spec would run."""

    name: str
    trials: TrialCounts
    packs: int
    """Those that would train."""
    memory_bytes: int = 0
    """What the largest pack needs, roughly, beside the worker process and any stored data set."""
    resources: Resources
    parameters: dict[str, list[Any]]
    """The values that each parameter takes, defaults included. Under bayes, at first."""
    seeds: list[int]
    analysers: list[str]
    warnings: list[str]


class TrialOut(Schema):
    """A trial: one configuration trained with one seed.

    \f
    The public name of this class is `cltheory.Trial`. `Client.trials` and `Study.trials` return a
    list of them. A trial's measurements come from the methods `results` and `metrics`.

    Attributes:
        id: The id that methods, commands and routes take.
        state: `queued`, `running`, `finished`, `diverged`, `stopped`, `failed` or `cancelled`.
        config: Every parameter's value, including defaults.
        seed: The random seed.
        step: The training step that it has reached.
        fingerprint: A hash of its parameters, seed, data and numerics version.
        reused_from: The id of the earlier trial whose results it copies, or None.
        error: What went wrong, or None.
        notes: Remarks on its training and its measurements.

    Example:
        >>> import cltheory
        >>> grid = {"encoder": "linear", "d": [4, 8, 16], "steps": 20}
        >>> spec = {"parameters": grid, "seeds": 3, "analysers": {"spectrum": {"samples": 512}}}
        >>> study = cltheory.run(spec, progress=False)
        >>> trial = study.trials()[0]
        >>> trial.state, trial.config["d"], trial.seed, trial.step
        ('finished', 4, 0, 20)
    """

    id: str
    sweep_id: str
    name: str
    state: TrialState
    seed: int
    config: dict[str, Any]
    """Every parameter, defaults included."""
    analysers: dict[str, dict[str, Any]]
    fingerprint: str
    reused_from: str | None = None
    """The finished trial that it copies."""
    attempt: int = 1
    """Rises whenever it is queued again."""
    checkpoint_step: int | None = None
    """From which it would go on."""
    step: int
    error: str | None
    notes: list[str]
    provenance: dict[str, Any] | None
    started_at: datetime | None
    ended_at: datetime | None
    mlflow_run_id: str | None


class ArtifactOut(Schema):
    name: str
    size: int
    sha256: str


class AnalysisOut(Schema):
    round: int
    analysers: dict[str, dict[str, Any]]
    state: AnalysisState
    error: str | None


class TrialDetail(TrialOut):
    artifacts: list[ArtifactOut]
    analyses: list[AnalysisOut]
    """Of its stored weights, oldest first."""
    withdrawn: list[Withdrawn] = []
    """Values that proved wrong, each with the reason. They are in no other answer."""


class MeasurementOut(Schema):
    metric: str
    step: int
    layer: str
    value: float


class DatasetOut(Schema):
    name: str
    data_hash: str
    shape: list[int]
    """Of one sample: [features] or [channels, height, width]."""
    widths: list[int] = []
    """Of paired data: the features of its two sides, which together make a sample."""
    classes: int | None
    train_size: int
    held_out_size: int
    uploaded_at: datetime
    owner: str = LOCAL_USER
    regression: bool = False
    """Whether each sample has a number to predict, in place of a class."""
    streamed: bool = False
    """Whether it is a registered folder, which workers read as they train."""
    class_names: list[str] = []
    """Of classes 0, 1 and so on."""
    notes: list[str] = []
    """What was decided in reading it."""
    warnings: list[str] = []
    """What is known to be wrong with it. Every result on it says so too."""


class FolderIn(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    path: str
    """Its whole path, which must be the same for the service and every worker."""


class RegistrationOut(Schema):
    name: str
    path: str
    state: RegistrationState
    """It ends as `registered` or `failed`."""
    done: int
    """The files that this state has dealt with."""
    total: int
    """0 while they are being listed."""
    error: str | None
    """A line for each file at fault, up to 20."""
    dataset: DatasetOut | None


class NodeOut(Schema):
    id: str
    """Ray's."""
    host: str
    address: str
    cpu: float
    gpu: float
    memory_bytes: int | None
    state: NodeState
    """Only a node that is `ready` gets trials."""
    refusal: str | None
    job: str | None = None
    """The id of the Slurm job that it is."""


class PoolOut(Schema):
    head: str
    """Ray's, which the jobs join."""
    wanted: int | None
    """How many of them the open sweeps could use. Null while that is not known."""


class Readiness(Schema):
    ready: bool
    """Whether sweeps can run. MLflow being down only delays its mirror, so does not count."""
    checks: dict[str, str]
    """`ok`, or what went wrong, for `disk`, `sql`, `storage`, `ray` and `mlflow`."""
    mlflow_lag_seconds: float | None = None
    """The age of the oldest change that MLflow lacks."""
