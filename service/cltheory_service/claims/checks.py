"""One quantity, held against what theory expects of it."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple, TypeAlias

from cltheory_service.claims.advice import Advice
from cltheory_service.results.outcome import Outcome
from cltheory_service.results.quantity import quantity
from cltheory_service.scaling.fit import NoFit, PowerLaw
from cltheory_service.scaling.seeds import Cells, Uncertain

_DOUBLINGS, _ROUNDING = 5, 1e-9


class Reading(NamedTuple):
    value: float
    expected: float

    @property
    def deviation(self) -> float:
        return self.value - self.expected


Read: TypeAlias = Callable[[Outcome, bool], Reading | None]
"""Gives a trial's reading if passed True, and else its control's."""


@dataclass(frozen=True)
class Check:
    """It holds if the deviation is within the tolerance: either way, or only one way."""

    quantity: str
    expected: float
    deviation: Uncertain
    control: Reading | None
    pairs: Mapping[int, tuple[float, float]]
    """For each seed that has both, its deviation after training and before."""
    tolerance: float
    one_sided: bool = False
    at: Mapping[str, float] = field(default_factory=dict)
    unless: str | None = None
    """Why a miss would not refute the claim, and what to run then."""
    decisive: bool = True
    """False for one that is only reported beside the rest."""
    of_a_mean: bool = False
    """Whether theory speaks of an expectation over seeds, which no one seed need follow."""
    at_least: bool = False
    """For a one-sided one: whether a shortfall counts as a miss, in place of an excess."""

    def excess(self, deviation: float) -> float:
        """In tolerances, and negative on the allowed side of a one-sided check."""
        signed = -deviation if self.at_least else deviation
        return (signed if self.one_sided else abs(signed)) / max(self.tolerance, _ROUNDING)

    def miss(self, deviation: float) -> float:
        """In tolerances: at most 1 holds."""
        return max(self.excess(deviation), 0)

    def misses(self, tail: float) -> tuple[float, float]:
        """The least and the greatest miss in the deviation's interval."""
        if (ends := self.deviation.interval(tail)) is None:
            return 0, math.inf
        nearest = min(max(0, ends[0]), ends[1])
        return self.miss(nearest), max(map(self.miss, ends))


def level_check(
    name: str,
    cell: Sequence[Outcome],
    read: Read,
    tolerance: float,
    *,
    at: Mapping[str, float] | None = None,
    two_sided: bool = False,
    at_least: bool = False,
    unless: str | None = None,
    estimate: type[Uncertain] = Uncertain,
) -> Check:
    """Of a cell's mean. An excess misses: a shortfall if `at_least`, and either if `two_sided`."""
    trained, before = (
        {o.trial.seed: reading for o in cell if (reading := read(o, after)) is not None}
        for after in (True, False)
    )
    control = None
    if trained.keys() <= before.keys():
        control = Reading(*map(fmean, zip(*(before[seed] for seed in trained), strict=True)))
    return Check(
        quantity=name,
        expected=fmean(reading.expected for reading in trained.values()),
        deviation=estimate.mean_of([reading.deviation for reading in trained.values()]),
        control=control,
        pairs={s: (r.deviation, before[s].deviation) for s, r in trained.items() if s in before},
        tolerance=tolerance,
        one_sided=not two_sided,
        at=at or {},
        unless=unless,
        at_least=at_least,
    )


def against(metric: str, expected: str | float) -> Read:
    """Reads a metric beside a number, or beside another metric of the same network."""

    def read(outcome: Outcome, trained: bool) -> Reading | None:
        values = outcome.measured(trained)
        target = values.get(expected) if isinstance(expected, str) else expected
        return Reading(values[metric], target) if metric in values and target is not None else None

    return read


def derived(metric: str, reading: Callable[[float], Reading]) -> Read:
    """Reads a function of one metric."""

    def read(outcome: Outcome, trained: bool) -> Reading | None:
        value = outcome.measured(trained).get(metric)
        return None if value is None else reading(value)

    return read


def shortfall(metric: str) -> Read:
    """Reads how far a metric lies under 1."""
    return derived(metric, lambda value: Reading(1 - value, 0))


def paired(metric: str, others: Sequence[Outcome], *, sign: int = 1, expected: float = 0) -> Read:
    """Reads `sign` times a metric's lead over the trained network of its seed among `others`."""
    theirs = {other.trial.seed: other.values[metric] for other in others}

    def read(outcome: Outcome, trained: bool) -> Reading | None:
        value, other = outcome.measured(trained).get(metric), theirs[outcome.trial.seed]
        return None if value is None else Reading(sign * (value - other), expected)

    return read


def exponent_check(
    metric: str,
    axis: str,
    trained: Cells,
    before: Cells | None,
    expected: float,
    tolerance: float,
    *,
    two_sided: bool = False,
) -> Check:
    """Of the exponent that `/scaling` gives for the same cells. Raises `NoFit`."""

    definition = quantity(metric).definition

    def fitted(cells: Cells) -> Uncertain:
        return PowerLaw([axis], cells, definition).exponent(axis)

    def slope(cells: Cells, seed: int) -> float:
        own = {at: {seed: cell[seed]} for at, cell in cells.items() if seed in cell}
        return fitted(own).value - expected

    exponent, control, pairs = fitted(trained), None, {}
    if before:
        with contextlib.suppress(NoFit):
            control = Reading(fitted(before).value, expected)
        for seed in {seed for cell in trained.values() for seed in cell}:
            with contextlib.suppress(NoFit):
                pairs[seed] = slope(trained, seed), slope(before, seed)
    return Check(
        quantity=f"exponent of {metric} in {axis}",
        expected=expected,
        deviation=replace(exponent, value=exponent.value - expected),
        control=control,
        pairs=pairs,
        tolerance=tolerance,
        one_sided=not two_sided,
    )


def unsettled(check: Check, metric: str, axis: str, cells: Cells) -> str | None:
    """Why an exponent's miss cannot refute an asymptotic rate: the slopes may yet bend to it."""
    law, miss = PowerLaw([axis], cells, quantity(metric).definition), check.deviation.value
    ends = (bend := law.bend(axis)) and bend.interval()
    if ends:
        least, most = sorted(-math.copysign(1, miss) * end for end in ends)
        if _DOUBLINGS * most < abs(miss) and (least <= 0 or law.trend(axis) == "settled"):
            return None
    words = f"The rate is asymptotic, and these slopes may yet bend to it: run larger {axis}."
    return Advice(words, larger=axis)
