"""Stored values that a release got wrong, in cases too narrow to raise the numerics version for."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cltheory_core.objectives.icon.presets import PRESETS
from cltheory_service.records import Trial


class Correction(NamedTuple):
    release: str
    metrics: str
    """A pattern for the start of their names."""
    affects: Callable[[Trial], bool]
    fault: str


def _fallback_was_ignored(trial: Trial) -> bool:
    if (q := trial.parameters.get("icon.q")) == "preset":
        q = PRESETS[trial.parameters["icon.preset"]][1]
    fallback = trial.analyser_options.get("alignment.fallback_temperature", 0.5)
    return q not in (None, "cosine") and bool(fallback != 0.5)


def _had_rivals(trial: Trial) -> bool:
    return trial.parameters.get("nce.energy") == "ica" and trial.parameters["nce.starts"] > 1


_CORRECTIONS = (
    Correction(
        "0.7.0",
        "uniformity_gap|population_loss|excess_loss",
        _fallback_was_ignored,
        "measured I-Con at a temperature of 0.5, and not at fallback_temperature",
    ),
    Correction(
        "0.7.0",
        "(null_)?cosine_.*(hessian|fisher)",
        _had_rivals,
        "counted ICA's rival starts in the nulls of the Hessian's and the Fisher's cosines",
    ),
)


def known_faults(trial: Trial, metrics: Sequence[str]) -> list[str]:
    """A note for each that touches these values of this trial."""
    release = (trial.provenance or {}).get("versions", {}).get("cltheory")
    return [
        f"some trials are from version {release}, which {one.fault}; submit their spec again"
        for one in _CORRECTIONS
        if one.release == release
        and any(re.match(one.metrics, metric) for metric in metrics)
        and one.affects(trial)
    ]
