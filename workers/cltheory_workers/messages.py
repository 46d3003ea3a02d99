"""What a driver sends to a worker, and what comes back. Importing this does not import torch."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel

from cltheory_core.metrics import Measurement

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


class TrialJob(BaseModel):
    id: str
    attempt: int
    """Rises whenever the trial starts over, so that a late word from an old attempt is ignored."""
    seed: int
    parameters: dict[str, Any]
    fingerprint: str
    weights: Artifact | None = None
    """What to analyse, in place of training."""


class PackJob(BaseModel):
    """Trials that train together, or whose stored weights get the same analyses."""

    number: int
    label: str
    trials: list[TrialJob]
    analysers: dict[str, dict[str, Any]]
    user_data: str | None
    """The content hash of the uploaded data set, if they use one."""
    storage: str
    threads: int
    round: int = 0
    """0 trains. Each later request to analyse the sweep is a round of its own."""


class TrialUpdate(BaseModel):
    """What is new about one trial."""

    id: str
    attempt: int
    state: Literal["running", "finished", "diverged", "failed"]
    step: int = 0
    measurements: list[Measurement] = []
    notes: list[str] = []
    error: str | None = None
    provenance: dict[str, Any] | None = None
    artifacts: list[Artifact] = []


class PackReport(BaseModel):
    updates: list[TrialUpdate]
