"""A sweep's trials in the order of one column, and as a map of two parameters."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from cltheory_service.collecting import grouped
from cltheory_service.records import TrialState
from cltheory_service.results.matching import is_number
from cltheory_service.results.outcome import Outcome
from cltheory_service.scaling.grouping import repetitions

_TRIAL_FIELDS = {"trial": "number", "state": "state", "seed": "seed", "step": "step"}


def ordered(outcomes: Sequence[Outcome], column: str, *, descending: bool) -> list[Outcome]:
    """By a metric, a parameter or one of `_TRIAL_FIELDS`. Those that lack it come last."""

    def value(outcome: Outcome) -> Any:
        if column in _TRIAL_FIELDS:
            return getattr(outcome.trial, _TRIAL_FIELDS[column])
        return outcome.values.get(column, outcome.trial.parameters.get(column))

    def key(outcome: Outcome) -> tuple[bool, Any]:
        return (False, own) if is_number(own := value(outcome)) else (True, str(own))

    having = sorted((o for o in outcomes if value(o) is not None), key=key, reverse=descending)
    return having + [outcome for outcome in outcomes if value(outcome) is None]


class MapCell(NamedTuple):
    counts: Counter[TrialState]
    means: list[float]
    """Each configuration's mean over its finished seeds, in order. They are never pooled."""


def map_of(
    outcomes: Sequence[Outcome], metric: str, axes: Sequence[str]
) -> dict[tuple[Any, ...], MapCell]:
    """By their values of the axes."""
    cells = grouped(outcomes, lambda o: tuple(o.trial.parameters.get(axis) for axis in axes))
    found = {}
    for place, members in cells.items():
        measured = (outcome for outcome in members if metric in outcome.values)
        seeds = repetitions(measured, metric)
        means = sorted(fmean(o.values[metric] for o in some) for some in seeds)
        found[place] = MapCell(Counter(outcome.trial.state for outcome in members), means)
    return found
