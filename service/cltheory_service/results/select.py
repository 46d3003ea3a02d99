"""Selecting trials, each with its results and its control."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from cltheory_core.configuration.analysers import all_metrics
from cltheory_core.metrics import (
    COLLAPSED,
    CONVERGED,
    Layer,
    Measurement,
    on_second_tower,
    split_layer,
    without_variant,
)
from cltheory_core.problems import InvalidInput
from cltheory_service.records import Trial
from cltheory_service.results.filters import Filters, check_filters, passes
from cltheory_service.results.noisy import Measured
from cltheory_service.results.outcome import CONTROL, IMPORT, Outcome
from cltheory_service.results.quantity import quantity
from cltheory_service.results.vocabulary import Vocabulary
from cltheory_service.store import sweeps, trials, uploads
from cltheory_service.store.database import Database

_FALLEN = (COLLAPSED, on_second_tower(COLLAPSED))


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
    trials: Collection[str] | None = None
    metrics: Collection[str] | None = None
    """If given, only these trials are read, and only these metrics with their variants."""


def vocabulary(db: Database, sweep_ids: Sequence[str]) -> Vocabulary:
    """Of these sweeps, or of all. Where only tables are asked, a name means just its column."""
    chosen = [sweeps.get(db, one) for one in sweep_ids] if sweep_ids else sweeps.imported(db)
    tables = [sweep for sweep in chosen if sweep.imported]
    names = Vocabulary.of(tables, registered=not sweep_ids or len(tables) < len(chosen))
    if not (tables and names.registered):
        return names
    ours = Vocabulary()
    return replace(names, metric_columns={n for n in names.metric_columns if _is_free(n, ours)})


def _is_free(column: str, ours: Vocabulary) -> bool:
    """A column named `N` or `1 - knn_accuracy` must not change what that means for other sweeps."""
    if ours.spelled(column) in ours.parameters or ours.has_metric(column.removeprefix(CONTROL)):
        return False
    with contextlib.suppress(InvalidInput):
        return column.isidentifier() or not quantity(column, names=ours).expression
    return True


def select(db: Database, selection: Selection, *, after: int = 0) -> Iterator[Outcome]:
    """In the order of submission. Only a finished trial has final values.

    Beside other sweeps, an imported one makes series of its own. So its trials never displace
    others of the same fingerprint or seed, and results that were imported twice never add up.
    """
    if filters := selection.filters:
        columns = vocabulary(db, selection.sweeps).parameter_columns
        check_filters({n: filters[n] for n in filters if n not in columns}, uploads.by_name(db))
    sweep_of = functools.cache(functools.partial(sweeps.get, db))
    for sweep_id in selection.sweeps:
        sweep_of(sweep_id)
    shares = share_metrics()
    stored = trials.with_measurements(
        db,
        selection.sweeps,
        step=selection.step,
        after=after,
        last_seed=selection.last_seed,
        ids=selection.trials,
        metrics=selection.metrics,
    )
    for trial, measurements in stored:
        if not passes(trial, selection.filters):
            continue
        step = selection.step
        if step is None and trial.state == "finished":
            step = trial.steps
        flags = (bool(m.value) for m in measurements if m.metric == CONVERGED)
        sweep = sweep_of(trial.sweep_id)
        yield Outcome(
            trial,
            sweep,
            values=_values(trial, measurements, step, selection.layer, shares),
            control=_values(trial, measurements, 0, selection.layer, shares),
            step=step,
            converged=next(flags, False if 0 < (step or 0) < trial.steps else None),
            layer=selection.layer,
            collapsed=any(m.value for m in measurements if m.step == step and m.metric in _FALLEN),
            origin={IMPORT: sweep.id} if sweep.origin and {*selection.sweeps} != {sweep.id} else {},
        )


def share_metrics() -> set[str]:
    return {name for name, (metric, _) in all_metrics().items() if metric.is_share}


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
