"""Finding each series its baseline, and the differences between the two."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cltheory_core.metrics import Metric
from cltheory_core.parameter_names import referents
from cltheory_core.problems import list_choices, refusal
from cltheory_service.collecting import grouped
from cltheory_service.results.labels import spelt
from cltheory_service.results.matching import matches
from cltheory_service.results.noisy import Noisy
from cltheory_service.results.outcome import Outcome
from cltheory_service.scaling.grouping import Group
from cltheory_service.scaling.query import Late, groups
from cltheory_service.scaling.question import Question
from cltheory_service.scaling.schemas import Interval
from cltheory_service.scaling.seeds import Jackknife, MetricMean, Uncertain

SWEEP = "sweep"
_LACKING = object()


@dataclass(frozen=True)
class Contrast:
    """A question about differences. It has one axis."""

    question: Question
    between: str
    """A parameter, or `sweep`."""
    baseline: Any


@dataclass(frozen=True)
class Side:
    value: Any
    """Of `between`."""
    group: Group
    keys: Mapping[str, str]

    @property
    def settings(self) -> dict[str, Any]:
        return self.group.fixed | dict.fromkeys(self.group.moving, "tied to the axis")


@dataclass(frozen=True)
class Pair:
    own: Side
    baseline: Side
    differs: dict[str, tuple[Any, Any]]


def pairs(
    outcomes: Sequence[Outcome], contrast: Contrast, late: Late | None = None
) -> tuple[list[Pair], list[str]]:
    """Each series with those of the baseline that agree with it in most settings. Then notes."""
    between, sides, notes = contrast.between, list[Side](), list[str]()
    arms = grouped(outcomes, lambda outcome: _value(outcome, between))
    if lacking := arms.pop(_LACKING, None):
        notes.append(f"{len(lacking)} of the trials have no {between}")
    usual = [value for value in arms if matches({between: value}, between, [contrast.baseline])]
    if arms and not usual:
        fix = list_choices([*map(spelt, arms)])
        raise refusal("baseline", f"no trial has {between} = {contrast.baseline}", fix)
    for value, members in arms.items():
        found, remarks = groups(members, contrast.question, late)
        sides += [Side(value, *one) for one in found]
        notes += [f"{between} = {value}: {remark}" for remark in remarks]
    if len(arms) < 2:
        notes.append(f"no trial has another {between}" if arms else "no trial matches this query")
    baselines, paired = [side for side in sides if side.value in usual], list[Pair]()
    for value, own in grouped(sides, lambda side: side.value).items():
        if value not in usual:
            paired += (found_pairs := [*_nearest(own, baselines, between)])
            if alone := len(own) - len({id(pair.own) for pair in found_pairs}):
                notes.append(f"{alone} series with {between} = {value} have no baseline like them")
    return paired, notes


def _value(outcome: Outcome, between: str) -> Any:
    parameters = outcome.trial.parameters
    if keys := referents(between, parameters):
        return parameters[keys[0]]
    return outcome.sweep.id if between == SWEEP else _LACKING


def _nearest(sides: Sequence[Side], baselines: Sequence[Side], between: str) -> Iterator[Pair]:
    """A baseline that another of these series matches better is no baseline for this one."""

    def distance(side: Side, baseline: Side) -> int:
        ours, theirs = side.settings, baseline.settings
        return sum(ours[name] != theirs[name] for name in ours.keys() & theirs.keys())

    table = [[distance(side, baseline) for baseline in baselines] for side in sides]
    closest = [min(column) for column in zip(*table, strict=True)]
    for side, row in zip(sides, table, strict=True):
        for baseline, found, least in zip(baselines, row, closest, strict=True):
            if found == min(row) == least:
                ours, theirs = side.settings, baseline.settings
                asked = {*referents(between, ours), *referents(between, theirs)}
                both = {n: (ours.get(n), theirs.get(n)) for n in ours | theirs if n not in asked}
                yield Pair(side, baseline, {n: v for n, v in both.items() if v[0] != v[1]})


def seed_values(cell: Sequence[Outcome], metric: str, *, trained: bool = True) -> dict[int, float]:
    """Empty unless every seed has one. Held-out noise cancels only within one data set."""

    def own(outcome: Outcome) -> float:
        if not isinstance(value := outcome.measured(trained)[metric], Noisy):
            return value
        trial, tagged = outcome.trial, Noisy(value)
        data = trial.data_hash, trial.parameters.get("unseen_classes")
        tagged.noise, tagged.samples = {(data, s): v for s, v in value.noise.items()}, value.samples
        return tagged

    whole = all(metric in outcome.measured(trained) for outcome in cell)
    return {outcome.trial.seed: own(outcome) for outcome in cell} if whole else {}


@dataclass(frozen=True)
class _OfPassRates(Uncertain):
    """Seeds that all pass or all fail have no spread, so this combines two exact intervals."""

    rates: tuple[MetricMean, ...] = ()

    def interval(self, tail: float = 0.025) -> Interval | None:
        """Newcombe's square-and-add."""
        reaches = []
        for rate in self.rates:
            if (ends := rate.with_seeds(max(self.seeds, rate.seeds)).interval(tail)) is None:
                return None
            reaches.append((rate.value - ends[0], ends[1] - rate.value))
        (down, up), (their_down, their_up) = reaches
        return self.value - math.hypot(down, their_up), self.value + math.hypot(up, their_down)


def difference(ours: Mapping[int, float], theirs: Mapping[int, float], metric: Metric) -> Uncertain:
    """Of two means. Seeds that both have are paired, and the others count on their own side."""
    jackknife = Jackknife([ours, theirs])
    found = jackknife.uncertain(jackknife.rows @ np.array([1, -1]))
    if metric.is_pass_rate:
        rates = tuple(MetricMean.of([*side.values()], metric) for side in (ours, theirs))
        return _OfPassRates(**vars(found), rates=rates)
    return found
