"""What a driver sends to a worker, and what comes back. Importing this does not import torch."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel

from cltheory_core.metrics import Measurement
from cltheory_core.notes import Note

WEIGHTS = "weights.safetensors"


def record_name(round_number: int) -> str:
    """The artefact that holds all that one round found."""
    return f"analysis-{round_number}.json" if round_number else "trial.json"


class Artifact(BaseModel):
    name: str
    key: str
    """Its place in the storage, relative to the root."""
    size: int
    sha256: str


class Stretch(BaseModel):
    """Where a trial trained up to a step from which it later resumed."""

    step: int
    host: str
    pack: list[str]


class Checkpoint(BaseModel):
    key: str
    sha256: str
    step: int
    seconds: float
    stretches: list[Stretch]
    """All that led to it."""


class TrialJob(BaseModel):
    id: str
    attempt: int
    """Rises whenever the trial is requeued, so that a late word from an old attempt is ignored."""
    seed: int
    parameters: dict[str, Any]
    fingerprint: str
    weights: Artifact | None = None
    """What to analyse, in place of training."""
    checkpoints: list[Checkpoint] = []
    """Oldest first."""
    configuration: str = ""
    evictions: int = 0
    failures: int = 0


class PackJob(BaseModel):
    """Trials that train together, or whose stored weights get the same analyses."""

    sweep_id: str
    number: int
    label: str
    trials: list[TrialJob]
    analysers: dict[str, dict[str, Any]]
    user_data: str | None
    """The content hash of the uploaded data set, if they use one."""
    storage: str
    threads: int
    gpu_share: float = 1
    workers: int = 1
    """The processes that train it together. One analyses stored weights."""
    round: int = 0
    """0 trains. Each later request to analyse the sweep is a round of its own."""
    rungs: list[int] = []
    """Steps at which to report at once, because the pack may be stopped there."""
    keep_state: bool = False
    """Whether a finished trial keeps all that a longer one needs to go on from it."""
    time_limit: float | None = None
    checkpoint_seconds: float = 5


class TrialUpdate(BaseModel):
    """What is new about one trial."""

    id: str
    attempt: int
    state: Literal["queued", "running", "finished", "diverged", "failed"]
    """`queued` gives it back, to go on from its checkpoint."""
    step: int = 0
    measured_until: int = 0
    """The last step of any measurement. A diverged trial's may be after its last logged step."""
    seconds: float = 0
    """Its share of its packs' time so far."""
    measurements: list[Measurement] = []
    notes: list[Note] = []
    error: str | None = None
    provenance: dict[str, Any] | None = None
    artifacts: list[Artifact] = []
    checkpoint: Checkpoint | None = None
    out_of_memory: bool = False
    surplus: bool = False
    """Given back untouched, to a pack of its own, because the worker has no memory for it."""


def alike(trials: Iterable[TrialJob], **news: Any) -> list[TrialUpdate]:
    """The same news of each of these trials."""
    return [TrialUpdate(id=trial.id, attempt=trial.attempt, **news) for trial in trials]


class PackReport(BaseModel):
    updates: list[TrialUpdate]
    storage_fault: str | None = None
    """Why the worker cannot use the storage. That is no fault of the trials."""
    ruined: bool = False
    """The worker has met a fatal CUDA error, so its process must not get another pack."""
