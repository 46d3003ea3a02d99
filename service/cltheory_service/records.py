"""What goes into the store, and what comes out."""

from datetime import datetime
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

from cltheory_core.metrics import Goal, HeldOut, Layer
from cltheory_core.notes import Note
from cltheory_service.cluster.resources import Resources
from cltheory_service.collecting import distinct_values
from cltheory_workers.messages import Checkpoint

SweepState: TypeAlias = Literal["queued", "running", "paused", "finished", "cancelled"]
TrialState: TypeAlias = Literal[
    "queued", "running", "finished", "diverged", "stopped", "failed", "cancelled"
]
AnalysisState: TypeAlias = Literal["queued", "running", "finished", "failed", "cancelled"]
RegistrationState: TypeAlias = Literal["listing", "measuring", "decoding", "registered", "failed"]
OPEN = ("queued", "running")
"""The states, of a sweep or a trial, in which there is work to hand out or to wait for."""
LARGE = 3000
"""More trials than this take long enough to read that others must not wait for it."""
LOCAL_USER = "local"
"""Whoever uses a service that asks for no token."""


class Record(BaseModel):
    model_config = ConfigDict(from_attributes=True, frozen=True, defer_build=True)


class Caller(Record):
    user: str
    admin: bool


LOCAL = Caller(user=LOCAL_USER, admin=True)


class Token(Caller):
    name: str
    created_at: datetime
    revoked_at: datetime | None


class Lease(Record):
    """A driver's right to write to its sweep."""

    sweep_id: str
    epoch: int


class PartClaims(Record):
    """The claims that a plug-in's part states, as a spec would write them."""

    part: str
    package: str
    claims: list[dict[str, Any]]


class Origin(Record):
    """Where a sweep that did not run here comes from."""

    kind: Literal["table", "bundle"]
    claims: list[PartClaims] = []
    """Those of the sender's plug-ins."""


class Policy(Record):
    """What a spec says about scheduling."""

    origin: Origin | None = None
    """A sweep that has one is never scheduled."""
    priority: int = 0
    time_limit: float | None = None
    metric: str | None = None
    reads: list[str] = []
    """The stored metrics in `metric`, if that is an expression."""
    goal: Goal = "minimize"
    target: float | None = None
    eta: float | None = None
    """Under early termination, one configuration in this many passes each rung."""
    concurrency: int = 1
    seeds: int = 1


class Draw(Record):
    """A search's choice of one configuration."""

    index: int
    point: dict[str, float]
    """For each axis, the place in its list of values, or the quantile of its distribution."""


class PlannedTrial(Record):
    pack: int
    seed: int
    parameters: dict[str, Any]
    analysers: dict[str, dict[str, Any]]
    fingerprint: str
    numerics_version: int
    data_hash: str
    uses_upload: bool
    cautions: list[str]
    """Why the theory may not apply to it."""
    configuration: str
    """Equal for trials that differ only in seed."""
    draw: Draw | None
    rungs: list[int]
    """The steps at which early termination judges it."""
    reused_from: str | None
    """The finished trial that it copies, in place of training."""
    checkpoints: list[Checkpoint] = []
    """Where it goes on from. A finished trial may keep its last state, for a longer one."""


class SettleStep(Record):
    """Some trials that `settle` adds."""

    round: int
    action: str
    decides: list[str]
    """The claims and slopes that it is for."""
    trials: int
    seconds: float
    """Their estimated cost, summed over them."""


class Settling(Record):
    """What `settle` has done to a sweep, or in a dry run what it would do first."""

    state: Literal["running", "settled", "over_budget", "stuck", "cancelled"] = "running"
    """`stuck` if something is open that no further trial would decide."""
    budget_seconds: float = 0
    spent_seconds: float = 0
    steps: list[SettleStep] = []
    open: list[str] = []
    """What it has left open, each with the reason."""


class Settlement(Settling):
    claims: list[str] = []
    first_trial: int | None = None
    """The place in the sweep of the first trial that it added."""
    looks: dict[str, int] = {}
    """By configuration, how often its verdicts have been looked at. It outlasts a new budget."""
    retrained: list[str] = []
    """The configurations that have been trained for longer, or with another schedule."""


class Plan(Record):
    name: str
    spec: dict[str, Any]
    resources: Resources
    warnings: list[str]
    definition: dict[str, Any]
    policy: Policy
    varying: list[str]
    unproposed: int
    trials: list[PlannedTrial]
    pack_bytes: int
    """The memory that the largest pack needs, roughly."""
    settlement: Settlement | None = None

    def parameter_values(self) -> dict[str, list[Any]]:
        return distinct_values(trial.parameters for trial in self.trials)


class Withdrawn(Record):
    """A value that proved wrong. It is kept here, and is in no answer."""

    metric: str
    step: int
    layer: Layer
    value: float
    reason: str


class Trial(PlannedTrial):
    number: int
    id: str
    sweep_id: str
    state: TrialState
    attempt: int
    evictions: int
    failures: int
    run_generation: int
    steps: int
    """Its length, at which its results stand. It is 1 for a row of an imported table."""
    step: int
    seconds: float
    error: str | None
    notes: list[Note]
    withdrawn: list[Withdrawn]
    incomplete: list[str]
    """Its analysers that lack values: withdrawn ones, or those that came with a later version."""
    provenance: dict[str, Any] | None
    started_at: datetime | None
    ended_at: datetime | None
    mlflow_run_id: str | None

    @property
    def sound_analysers(self) -> dict[str, dict[str, Any]]:
        """Those that would add nothing if they ran again."""
        return {name: o for name, o in self.analysers.items() if name not in self.incomplete}

    @property
    def analyser_options(self) -> dict[str, Any]:
        """Flat, as in `gaussianity.samples`."""
        return {
            f"{analyser}.{option}": value
            for analyser, options in self.analysers.items()
            for option, value in options.items()
        }


class PlannedAnalysis(Record):
    trial_id: str
    pack: int
    analysers: dict[str, dict[str, Any]]
    replaced_metrics: list[str]
    cautions: list[str] = []
    """Those that its trial gains."""


class Analysis(PlannedAnalysis):
    round: int
    state: AnalysisState
    failures: int
    error: str | None


class Sweep(Record):
    number: int
    id: str
    name: str
    owner: str
    state: SweepState
    spec: dict[str, Any]
    """As it was sent."""
    extensions: list[dict[str, Any]]
    definition: dict[str, Any]
    """The spec in our own spelling, with its extensions merged in."""
    policy: Policy
    unproposed: int
    """Configurations that its search has yet to choose."""
    slots: int
    """How many packs it may run at once."""
    waiting: str | None
    """Why it has no slot."""
    resources: Resources
    warnings: list[str]
    varying: list[str]
    """The parameters in which its trials differ."""
    created_at: datetime
    ended_at: datetime | None
    mlflow_experiment_id: str | None
    round: int
    settlement: Settlement | None = None

    @property
    def is_settling(self) -> bool:
        return self.settlement is not None and self.settlement.state == "running"

    @property
    def origin(self) -> Origin | None:
        return self.policy.origin

    @property
    def imported(self) -> bool:
        """Whether its trials are the rows of somebody's table, and not cltheory's own."""
        return "columns" in self.definition

    @property
    def notes(self) -> str:
        """As its author typed them."""
        written = self.spec.get("notes", self.spec.get("description"))
        return "" if written is None else str(written)


class Progress(Record):
    """How far a sweep's trials have come."""

    sweep: Sweep
    """As it stood at the same moment."""
    counts: dict[TrialState, int]
    """What a search has yet to choose counts as queued."""
    reused: int
    analyses: dict[AnalysisState, int]
    """Those of its latest round."""
    mlflow_pending: int
    mirrored: int
    """Trials that have a run in MLflow."""
    share_done: float
    """Of all steps, or of the latest round's analyses. What has ended counts in full."""
    seconds_left: float | None
    waiting: str | None
    revision: int
    """Rises with each change to a trial."""
    ended_revision: int
    """The same, of the trials that have ended. Answers rest on those alone."""

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    def may_stand_for(self, sweep: Sweep) -> bool:
        """Whether it is worth showing a little late: the sweep is large, and is where it stood."""
        moving = {"slots", "waiting", "mlflow_experiment_id"}
        same = self.sweep.model_dump(exclude=moving) == sweep.model_dump(exclude=moving)
        return same and self.total > LARGE

    @property
    def left(self) -> int:
        """Trials and analyses that have yet to end."""
        counts = [*self.counts.items(), *self.analyses.items()]
        return sum(count for state, count in counts if state in OPEN)


class Point(Record):
    """A stored measurement."""

    number: int
    metric: str
    step: int
    layer: Layer
    value: float
    held_out: HeldOut | None
    recorded_at: datetime


class Upload(Record):
    name: str
    data_hash: str
    shape: tuple[int, ...]
    classes: int | None
    train_size: int
    held_out_size: int
    uploaded_at: datetime
    owner: str
    regression: bool
    streamed: bool
    widths: tuple[int, ...]
    class_names: list[str]
    class_sizes: list[tuple[int, ...]]
    """In training, and held out."""
    notes: list[str]
    warnings: list[str] = []
    """What is known to be wrong with content that an earlier version read."""


class Registration(Record):
    """How far the checking of a folder has come."""

    name: str
    path: str
    state: RegistrationState
    done: int = 0
    total: int = 0
    error: str | None = None
    dataset: Upload | None = None
