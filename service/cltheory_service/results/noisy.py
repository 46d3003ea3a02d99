"""Values that carry the noise of a stored held-out split, which all seeds share."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeAlias

from cltheory_core.metrics import HeldOut

Noise: TypeAlias = Mapping[Hashable, float]
"""How far a value moves with one standard deviation of each independent source. NaN if unknown."""


class Noisy(float):
    """Sums, differences and multiples keep the noise, so what two values share of it cancels."""

    noise: Noise
    samples: int | None = None
    """How many it is a share of, if it is one."""

    def __add__(self, other: float) -> float:
        return combination([(1, self), (1, other)])

    def __sub__(self, other: float) -> float:
        return combination([(1, self), (-1, other)])

    def __rsub__(self, other: float) -> float:
        return combination([(-1, self), (1, other)])

    def __mul__(self, factor: float) -> float:
        return combination([(float(factor), self)])

    def __truediv__(self, divisor: float) -> float:
        return self * (1 / float(divisor))

    def __neg__(self) -> float:
        return self * -1

    __radd__, __rmul__ = __add__, __mul__


class Measured(Noisy):
    """A stored value. `whose` is equal for the seeds of one configuration."""

    def __new__(cls, value: float, *_: object) -> Measured:
        return super().__new__(cls, value)

    def __init__(self, value: float, held_out: HeldOut, is_share: bool, whose: Hashable) -> None:
        self._shifts, self._whose = held_out.shifts, whose
        self.samples = held_out.samples if is_share and held_out.samples else None

    @functools.cached_property
    def noise(self) -> Noise:  # type: ignore[override]
        """By the jackknife. Without its blocks, a share has binomial noise that cancels nowhere."""
        if blocks := len(self._shifts):
            centre, scale = sum(self._shifts) / blocks, math.sqrt((blocks - 1) / blocks)
            return {block: scale * (shift - centre) for block, shift in enumerate(self._shifts)}
        p = float(self)
        return {self._whose: math.sqrt(p * (1 - p) / self.samples) if self.samples else math.nan}


def combination(terms: Iterable[tuple[float, float]]) -> Noisy:
    """The sum of each weight times its value."""
    total, noise = 0.0, defaultdict[Hashable, float](float)
    for weight, value in terms:
        total += weight * float(value)
        for source, size in value.noise.items() if isinstance(value, Noisy) else ():
            noise[source] += weight * size
    result = Noisy(total)
    result.noise = noise
    return result


def noise_of_mean(values: Sequence[float]) -> Noise:
    return combination((1 / len(values), value) for value in values).noise
