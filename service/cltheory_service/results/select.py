"""Selecting trials, each with its results and its control."""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from cltheory_core.configuration.analysers import all_metrics
from cltheory_core.data.stored import StoredDataset
from cltheory_core.data.user import content_name
from cltheory_core.metrics import (
    COLLAPSED,
    CONVERGED,
    Layer,
    Measurement,
    split_layer,
    without_variant,
)
from cltheory_core.parameter_names import referents
from cltheory_core.registry import parts
from cltheory_service.records import Sweep, Trial
from cltheory_service.results.filters import Filters, check_filters, passes
from cltheory_service.results.labels import swept_names
from cltheory_service.results.noisy import Measured
from cltheory_service.store import sweeps, trials, uploads
from cltheory_service.store.database import Database


@dataclass(frozen=True)
class Selection:
    sweeps: Sequence[str] = ()
    """Empty for all of them."""
    filters: Filters = field(default_factory=dict)
    step: int | None = None
    """None for each trial's last step."""
    layer: Layer | None = None
    """None for both, where `norm_cv` is at its own and `norm_cv:features` at the other."""
    last_seed: int | None = None
    """Trials of later seeds are not even read."""


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    sweep: Sweep
    values: dict[str, float]
    control: dict[str, float]
    context: dict[str, Any] = field(default_factory=dict)
    """What a value that was worked out from several trials also depends on."""
    notes: tuple[str, ...] = ()
    """What a reader should know of how it was chosen."""
    layer: Layer | None = None
    """The one that all its values are from, if one was selected."""
    collapsed: bool = False
    """Whether its embedding has collapsed at the selected step."""
    converged: bool | None = None
    """None where that was not measured, as for a trial that takes no steps."""
    step: int | None = None
    """The one that its values are from."""
    ties: tuple[float, ...] = ()
    """If it was chosen as the best of a parameter: the other values that may be as good."""

    def measured(self, trained: bool) -> dict[str, float]:
        """Its values after training, or its control's."""
        return self.values if trained else self.control

    @property
    def on_stored_data(self) -> bool:
        """Whether it trained on finitely many samples, and not on a law."""
        name = self.trial.parameters["dataset"]
        if self.trial.uses_upload:
            return bool(content_name(self.trial.parameters) == name)
        return name in parts(StoredDataset)

    def as_row(self) -> dict[str, Any]:
        trial = self.trial
        # Each parameter under its canonical name, and also as its spec spelled it.
        as_written = {
            name: trial.parameters[meant[0]]
            for name in self.sweep.spec["parameters"] | self.sweep.definition["parameters"]
            if (meant := referents(name, trial.parameters))
        }
        return {
            "trial_id": trial.id,
            "sweep_id": trial.sweep_id,
            "state": trial.state,
            "seed": trial.seed,
            **trial.parameters,
            **as_written,
            "samples_seen": trial.parameters["N"]
            * (trial.step if self.step is None else min(self.step, trial.step)),
            **{metric: float(value) for metric, value in self.values.items()},
            **{f"control.{metric}": float(value) for metric, value in self.control.items()},
            **trial.analyser_options,
            "data_hash": trial.data_hash,
            "numerics_version": trial.numerics_version,
            "fingerprint": trial.fingerprint,
            **({"reused_from": trial.reused_from} if trial.reused_from else {}),
            "sweep_name": self.sweep.name,
            **({"sweep_notes": self.sweep.notes} if self.sweep.notes else {}),
        }


def select(db: Database, selection: Selection, *, after: int = 0) -> Iterator[Outcome]:
    """In the order of submission. Only a finished trial has final values."""
    check_filters(selection.filters, uploads.by_name(db))
    sweep_of = functools.cache(functools.partial(sweeps.get, db))
    for sweep_id in selection.sweeps:
        sweep_of(sweep_id)
    shares = {name for name, (metric, _) in all_metrics().items() if metric.is_share}
    stored = trials.with_measurements(
        db, selection.sweeps, step=selection.step, after=after, last_seed=selection.last_seed
    )
    for trial, measurements in stored:
        if not passes(trial, selection.filters):
            continue
        step = selection.step
        if step is None and trial.state == "finished":
            step = trial.parameters["steps"]
        flags = (bool(m.value) for m in measurements if m.metric == CONVERGED)
        yield Outcome(
            trial,
            sweep_of(trial.sweep_id),
            values=_values(trial, measurements, step, selection.layer, shares),
            control=_values(trial, measurements, 0, selection.layer, shares),
            step=step,
            converged=next(flags, False if 0 < (step or 0) < trial.parameters["steps"] else None),
            layer=selection.layer,
            collapsed=any(m.value for m in measurements if (m.metric, m.step) == (COLLAPSED, step)),
        )


def _values(
    trial: Trial,
    measurements: Sequence[Measurement],
    step: int | None,
    layer: Layer | None,
    shares: Collection[str],
) -> dict[str, float]:
    def value(m: Measurement) -> float:
        if m.held_out is None:
            return m.value
        whose = (trial.configuration, m.metric, step)
        return Measured(m.value, m.held_out, without_variant(m.metric) in shares, whose)

    found = (m for m in measurements if m.step == step)
    if layer is None:
        return {m.metric: value(m) for m in found}
    return {split_layer(m.metric)[0]: value(m) for m in found if m.layer == layer}


def swept_in(outcomes: Sequence[Outcome]) -> list[str]:
    """The parameters that their specs sweep. Labels prefer these to what follows from them."""
    kinds = {(o.sweep.id, *o.trial.parameters): o for o in outcomes}.values()
    return sorted({n for o in kinds for n in swept_names(o.sweep.definition, o.trial.parameters)})
