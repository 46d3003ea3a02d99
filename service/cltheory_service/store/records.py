"""What goes into the store, and what comes out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

from cltheory_core.metrics import Layer
from cltheory_service.cluster import Resources

SweepState: TypeAlias = Literal["queued", "running", "paused", "finished", "cancelled"]
TrialState: TypeAlias = Literal[
    "queued", "running", "finished", "diverged", "stopped", "failed", "cancelled"
]
AnalysisState: TypeAlias = Literal["queued", "running", "finished", "failed", "cancelled"]
OPEN = ("queued", "running")
"""The states, of a sweep or a trial, in which there is work left."""


def distinct_values(trials: Iterable[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Of each parameter, among the trials that have it."""
    seen: dict[str, dict[Any, None]] = {}
    for parameters in trials:
        for name, value in parameters.items():
            seen.setdefault(name, {})[value] = None
    return {name: list(values) for name, values in seen.items()}


class Record(BaseModel):
    model_config = ConfigDict(from_attributes=True, frozen=True, defer_build=True)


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


class Plan(Record):
    name: str
    spec: dict[str, Any]
    resources: Resources
    warnings: list[str]
    trials: list[PlannedTrial]

    def parameter_values(self) -> dict[str, list[Any]]:
        return distinct_values(trial.parameters for trial in self.trials)


class Trial(PlannedTrial):
    number: int
    id: str
    sweep_id: str
    state: TrialState
    attempt: int
    step: int
    error: str | None
    notes: list[str]
    provenance: dict[str, Any] | None
    started_at: datetime | None
    ended_at: datetime | None
    mlflow_run_id: str | None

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


class Analysis(PlannedAnalysis):
    round: int
    state: AnalysisState
    error: str | None


class Sweep(Record):
    number: int
    id: str
    name: str
    state: SweepState
    spec: dict[str, Any]
    resources: Resources
    warnings: list[str]
    varying: list[str]
    """The parameters in which its trials differ."""
    created_at: datetime
    ended_at: datetime | None
    mlflow_experiment_id: str | None
    round: int

    @property
    def notes(self) -> str:
        """As its author typed them."""
        written = self.spec.get("notes", self.spec.get("description"))
        return "" if written is None else str(written)


class Progress(Record):
    """How far a sweep's trials have come."""

    counts: dict[TrialState, int]
    analyses: dict[AnalysisState, int]
    """Those of its latest round."""
    mlflow_pending: int
    mirrored: int
    """Trials that have a run in MLflow."""
    share_done: float
    """Of all steps, or of the latest round's analyses. What has ended counts in full."""
    revision: int
    """Rises with each change to a trial."""

    @property
    def total(self) -> int:
        return sum(self.counts.values())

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
    recorded_at: datetime


class Upload(Record):
    name: str
    data_hash: str
    shape: tuple[int, ...]
    classes: int | None
    train_size: int
    held_out_size: int
    uploaded_at: datetime
