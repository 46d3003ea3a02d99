"""Means over seeds, and their uncertainty.

Cells that share a seed share their random draws, so the seed is the unit of replication, and
intervals come from leaving out one seed at a time, in every cell at once. All seeds share a stored
data set's held-out samples, so their noise is a second term, which more seeds do not reduce.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from cltheory_core.metrics import ANY_NUMBER, BLOCKS, Metric
from cltheory_service.results.noisy import Noisy, noise_of_mean
from cltheory_service.scaling.schemas import Estimate, Interval

Cells: TypeAlias = Mapping[tuple[float, ...], Mapping[int, float]]
"""For each point on the axes, each seed's value."""
Floats: TypeAlias = NDArray[np.float64]
UNKNOWN_NOISE = (
    "the held-out samples' noise is unknown: either they are too few to measure this without one "
    "block, or the trials are from before 0.10.0 and need `cltheory analyse SWEEP`"
)
_NUDGE = 0.1  # In standard deviations: how far the means move to give a statistic's derivative.


@functools.lru_cache(maxsize=1024)
def t_quantile(seeds: int, tail: float = 0.025) -> float:
    return float(stats.t.isf(tail, seeds - 1))


@dataclass(frozen=True)
class Uncertain:
    value: float
    error: float | None
    """Its standard error. One seed gives none."""
    seeds: int
    shared: float = 0
    """The standard error from the held-out samples. NaN if it is not known."""

    @classmethod
    def mean_of(cls, values: Sequence[float]) -> Self:
        n = len(values)
        error = float(np.std(values, ddof=1)) / math.sqrt(n) if n > 1 else None
        return cls(math.fsum(values) / n, error, n, math.hypot(*noise_of_mean(values).values()))

    def interval(self, tail: float = 0.025) -> Interval | None:
        """With this chance beyond each end. Each error has its own t, as in Banerjee (1960)."""
        if self.error is None or math.isnan(self.shared):
            return None
        seeds, blocks = t_quantile(self.seeds, tail), t_quantile(BLOCKS, tail)
        half = math.hypot(seeds * self.error, blocks * self.shared)
        return self.value - half, self.value + half

    def sign(self) -> int:
        """0 unless its interval lies on one side of 0."""
        low, high = self.interval() or (0, 0)
        return int(low > 0) - int(high < 0)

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


@dataclass(frozen=True)
class MetricMean(Uncertain):
    """A metric's mean over seeds, less `origin`. Its interval stays within the metric's range."""

    span: Interval = ANY_NUMBER
    samples: int | None = None
    """How many it is a share of, if it is one."""
    all_or_none: bool = False
    """Whether each seed is at one end of the range."""
    origin: float = 0

    @classmethod
    def of(cls, values: Sequence[float], metric: Metric, origin: float = 0) -> Self:
        mean, first = Uncertain.mean_of(values), values[0]
        return cls(
            **vars(replace(mean, value=mean.value - origin)),
            span=metric.range,
            samples=first.samples if isinstance(first, Noisy) else None,
            all_or_none=metric.is_pass_rate and {*values} <= {*metric.range},
            origin=origin,
        )

    def interval(self, tail: float = 0.025) -> Interval | None:
        ends = self._of_the_mean(self.value + self.origin, tail)
        return ends and (ends[0] - self.origin, ends[1] - self.origin)

    def _of_the_mean(self, mean: float, tail: float) -> Interval | None:
        lowest, highest = self.span
        # A share may be in other units, as `100 * knn_accuracy` is.
        zero, unit = (lowest, highest - lowest) if highest - lowest < math.inf else (0, 1)
        ends = Uncertain(mean, self.error, self.seeds, self.shared).interval(tail)
        share = min(max((mean - zero) / unit, 0), 1)
        if self.all_or_none:
            ends = Share(round(share, 12), None, self.seeds).interval(tail)
        elif ends and self.samples:
            ends = _wilson(share, (ends[1] - mean) / unit, self.samples, tail)
        elif ends and lowest <= mean <= highest:  # An estimate can stray where the truth cannot.
            return max(ends[0], lowest), min(ends[1], highest)
        else:
            return ends
        return zero + unit * ends[0], zero + unit * ends[1]


def mean_interval(values: Sequence[float], metric: Metric) -> Interval | None:
    """95%, for the mean over seeds, and within the metric's range."""
    return MetricMean.of(values, metric).interval()


def _wilson(share: float, half: float, samples: int, tail: float) -> Interval:
    """For as many samples as give this half-width, but no more than there are."""
    pull = round(NormalDist().inv_cdf(tail), 2) ** 2 / samples
    if spread := share * (1 - share):
        pull = max(pull, half**2 / spread)
    centre, reach = share + pull / 2, math.sqrt(pull * spread + pull**2 / 4)
    return max(0, (centre - reach) / (1 + pull)), min(1, (centre + reach) / (1 + pull))


class Jackknife:
    """Each cell's mean, and the variations of the means from which intervals come."""

    def __init__(self, cells: Iterable[Mapping[int, float]]) -> None:
        cells = list(cells)
        seeds = sorted({seed for cell in cells for seed in cell})
        table = np.array([[cell.get(seed, np.nan) for cell in cells] for seed in seeds])
        present = ~np.isnan(table)
        counts = present.sum(axis=0)
        self.means: Floats = np.nanmean(table, axis=0)
        self.seeds = int(counts.min())
        """Where cells have unequal numbers of seeds, the poorest sets the degrees of freedom."""
        self.rows: Floats = self.means[None]
        """The means, the same without each seed, and as each source of noise moves them."""
        self._left_out = slice(1, 1 + len(seeds))
        noises = [noise_of_mean([*cell.values()]) for cell in cells]
        sources = dict.fromkeys(source for noise in noises for source in noise)
        moves = np.array([[noise.get(source, 0) for noise in noises] for source in sources])
        self.notes: list[str] = []
        self._known = not np.isnan(moves).any()
        if self.seeds < 2:
            whose = "one seed gives none" if counts.max() < 2 else "a point has only one seed"
            self.notes.append(f"no interval: {whose}")
        elif not self._known:
            self.notes.append(f"no interval: {UNKNOWN_NOISE}")
        else:
            left_out = (np.nansum(table, axis=0) - np.nan_to_num(table)) / (counts - present)
            nudged = self.means + _NUDGE * moves.reshape(-1, len(cells))
            self.rows = np.vstack([self.means, left_out, nudged])

    def deviations(self, statistic: Floats) -> tuple[Floats, Floats] | None:
        """From a statistic of each of `rows`: terms whose squares add up to its two variances."""
        if len(statistic) == 1 or not np.isfinite(statistic).all():
            return None
        left_out, nudged = statistic[self._left_out], statistic[self._left_out.stop :]
        scale = math.sqrt(1 - 1 / len(left_out))
        return scale * (left_out - left_out.mean(axis=0)), (nudged - statistic[0]) / _NUDGE

    def uncertain(self, statistic: Floats) -> Uncertain:
        """Of a statistic of the means, given its value for each of `rows`."""
        if (terms := self.deviations(statistic)) is None:
            return Uncertain(float(statistic[0]), None, self.seeds, 0 if self._known else math.nan)
        error, shared = (math.hypot(*some) for some in terms)
        return Uncertain(float(statistic[0]), error, self.seeds, shared)


def one_sign(values: Floats) -> bool:
    return bool((values > 0).all() or (values < 0).all())
