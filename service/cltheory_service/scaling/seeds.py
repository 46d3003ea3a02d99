"""Means over seeds, and their uncertainty.

Cells that share a seed share their random draws, so the seed is the unit of replication, and
intervals come from leaving out one seed at a time, in every cell at once.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from cltheory_service.scaling.schemas import Estimate, Interval

Cells: TypeAlias = Mapping[tuple[float, ...], Mapping[int, float]]
"""For each point on the axes, each seed's value."""
Floats: TypeAlias = NDArray[np.float64]


@functools.lru_cache(maxsize=1024)
def t_quantile(seeds: int, tail: float = 0.025) -> float:
    return float(stats.t.isf(tail, seeds - 1))


@dataclass(frozen=True)
class Uncertain:
    value: float
    error: float | None
    """Its standard error. One seed gives none."""
    seeds: int

    @classmethod
    def mean_of(cls, values: Sequence[float]) -> Self:
        n = len(values)
        error = float(np.std(values, ddof=1)) / math.sqrt(n) if n > 1 else None
        return cls(math.fsum(values) / n, error, n)

    def interval(self, tail: float = 0.025) -> Interval | None:
        """Student's, with this chance beyond each end."""
        if self.error is None:
            return None
        half = t_quantile(self.seeds, tail) * self.error
        return self.value - half, self.value + half

    def estimate(self) -> Estimate:
        return Estimate(value=self.value, ci=self.interval())

    def with_seeds(self, count: int) -> Self:
        """As it would be if that many seeds gave the same mean and the same spread."""
        error = self.error and self.error * math.sqrt(self.seeds / count)
        return replace(self, error=error, seeds=count)


class Share(Uncertain):
    """A mean of zeros and ones. Student's interval would have no width when they all agree."""

    def interval(self, tail: float = 0.025) -> Interval:
        """Clopper and Pearson's."""
        ones, zeros = self.value * self.seeds, (1 - self.value) * self.seeds
        low = float(stats.beta.ppf(tail, ones, zeros + 1)) if ones else 0.0
        return low, float(stats.beta.isf(tail, ones + 1, zeros)) if zeros else 1.0


def mean_interval(values: Sequence[float]) -> Interval | None:
    """Student's 95% interval for the mean. One value gives none."""
    return Uncertain.mean_of(values).interval()


class Jackknife:
    """Each cell's mean, and the same with each seed left out."""

    def __init__(self, cells: Iterable[Mapping[int, float]]) -> None:
        cells = list(cells)
        seeds = sorted({seed for cell in cells for seed in cell})
        table = np.array([[cell.get(seed, np.nan) for cell in cells] for seed in seeds])
        present = ~np.isnan(table)
        counts = present.sum(axis=0)
        self.means: Floats = np.nanmean(table, axis=0)
        self.seeds = int(counts.min())
        """Where cells have unequal numbers of seeds, the poorest sets the degrees of freedom."""
        self.left_out: Floats | None = None
        """Seeds by cells."""
        self.notes: list[str] = []
        if self.seeds > 1:
            self.left_out = (np.nansum(table, axis=0) - np.nan_to_num(table)) / (counts - present)
        else:
            whose = "one seed gives none" if counts.max() < 2 else "a point has only one seed"
            self.notes.append(f"no interval: {whose}")

    def uncertain(self, value: float, replicates: Floats | None) -> Uncertain:
        """A statistic of the means, given the same statistic of each row of `left_out`."""
        if replicates is None or not np.isfinite(replicates).all():
            return Uncertain(float(value), None, self.seeds)
        error = math.sqrt((len(replicates) - 1) * float(replicates.var()))
        return Uncertain(float(value), error, self.seeds)


def one_sign(values: Floats) -> bool:
    return bool((values > 0).all() or (values < 0).all())
