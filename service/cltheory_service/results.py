"""Selecting trials, each with its results and its control."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cltheory_core.analysers.base import Analyser
from cltheory_core.analysers.selection import all_metrics
from cltheory_core.metrics import Layer
from cltheory_core.naming import referents
from cltheory_core.problems import InvalidInput, Problem, suggest
from cltheory_core.registry import parts
from cltheory_core.resolution import parameter_names
from cltheory_service.matching import matches
from cltheory_service.store import sweeps, trials, uploads
from cltheory_service.store.database import Database
from cltheory_service.store.records import Sweep, Trial

_TRIAL_FILTERS = ("seed", "state", "data_hash", "numerics_version")


@dataclass(frozen=True)
class Selection:
    sweeps: Sequence[str] = ()
    """Empty for all of them."""
    filters: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """A trial must have one of the values given for each name."""
    step: int | None = None
    """None for each trial's last step."""
    layer: Layer | None = None
    """None for each metric's own layer."""


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    sweep: Sweep
    values: dict[str, float]
    control: dict[str, float]

    def as_row(self) -> dict[str, Any]:
        trial = self.trial
        # Each parameter under its canonical name, and also as its spec spelled it.
        as_written = {
            name: trial.parameters[meant[0]]
            for name in self.sweep.spec["parameters"]
            if (meant := referents(name, trial.parameters))
        }
        return {
            "trial_id": trial.id,
            "sweep_id": trial.sweep_id,
            "state": trial.state,
            "seed": trial.seed,
            **trial.parameters,
            **as_written,
            **self.values,
            **{f"control.{metric}": value for metric, value in self.control.items()},
            **trial.analyser_options,
            "data_hash": trial.data_hash,
            "numerics_version": trial.numerics_version,
            "fingerprint": trial.fingerprint,
        }


def select(db: Database, selection: Selection, *, after: int = 0) -> Iterator[Outcome]:
    """In the order of submission. Only a finished trial has final values."""
    _check_filters(db, selection.filters)
    sweep_of = functools.cache(functools.partial(sweeps.get, db))
    for sweep_id in selection.sweeps:
        sweep_of(sweep_id)
    layers = {name: metric.layer for name, (metric, _) in all_metrics().items()}
    stored = trials.with_measurements(db, selection.sweeps, step=selection.step, after=after)
    for trial, measurements in stored:
        if not _passes(trial, selection.filters):
            continue
        step = selection.step
        if step is None and trial.state == "finished":
            step = trial.parameters["steps"]
        chosen = [
            m
            for m in measurements
            if m.layer == (selection.layer or layers.get(m.metric.partition(":")[0], m.layer))
        ]
        yield Outcome(
            trial,
            sweep_of(trial.sweep_id),
            values={m.metric: m.value for m in chosen if m.step == step},
            control={m.metric: m.value for m in chosen if m.step == 0},
        )


def _passes(trial: Trial, filters: Mapping[str, Sequence[str]]) -> bool:
    if not filters:
        return True
    own = {name: getattr(trial, name) for name in _TRIAL_FILTERS}
    settings = trial.parameters | trial.analyser_options | own
    return all(matches(settings, name, wanted) for name, wanted in filters.items())


def _check_filters(db: Database, filters: Mapping[str, Sequence[str]]) -> None:
    """A misspelt filter must not pass for one that matches nothing."""
    analysers: Mapping[str, type[Analyser]] = parts(Analyser)
    known = {*parameter_names(uploads.by_name(db)), *_TRIAL_FILTERS}
    known |= {f"{name}.{option}" for name, a in analysers.items() for option in a.model_fields}
    hints = {*known, "sweep", "step", "layer", "format", "metric"}
    problems = [Problem(n, "unknown", suggest(n, hints - {n})) for n in filters if n not in known]
    problems += [
        Problem(
            name, f"{value!r} has a comma", f"repeat the filter for each value: {name}=a&{name}=b"
        )
        for name, values in filters.items()
        for value in values
        if "," in value and not value.startswith("[")
    ]
    if problems:
        raise InvalidInput(*problems)
