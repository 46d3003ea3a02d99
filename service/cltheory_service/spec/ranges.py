"""A range of numbers: W&B's distributions, each as its quantile function."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal, Self

from pydantic import Field, model_validator

from cltheory_core.part import Options

_EDGE = 1e-9  # An unbounded law has no quantile at 0 or 1.
_LARGEST_EXPONENT = 700


class Range(Options):
    distribution: (
        Literal[
            "int_uniform",
            "uniform",
            "q_uniform",
            "log_uniform",
            "q_log_uniform",
            "log_uniform_values",
            "q_log_uniform_values",
            "inv_log_uniform",
            "inv_log_uniform_values",
            "normal",
            "q_normal",
            "log_normal",
            "q_log_normal",
            "beta",
            "q_beta",
        ]
        | None
    ) = None
    """Left out: int_uniform between whole numbers, and otherwise uniform."""
    min: float | None = None
    max: float | None = None
    q: float | None = Field(None, gt=0)
    """A q_ distribution rounds to multiples of this. Left out: 1."""
    mu: float | None = None
    sigma: float | None = Field(None, ge=0)
    a: float | None = Field(None, gt=0)
    b: float | None = Field(None, gt=0)
    scale: Literal["linear", "log"] | None = None
    """Short for the distribution uniform, or log_uniform_values."""
    count: int | None = Field(None, ge=2, le=100_000)
    """Makes it a list of this many evenly spaced values, with both ends."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = {name for name, value in self if value is not None} - {"distribution"}
        law = self.law.removeprefix("q_")
        allowed = {"min", "max", "count"} | (set() if self.distribution else {"scale"})
        allowed = {"mu", "sigma"} if "normal" in law else {"a", "b"} if law == "beta" else allowed
        if stray := sorted(given - allowed - ({"q"} if law != self.law else set())):
            raise ValueError(f"leave out {stray[0]}, which {self.law} does not take")
        if "min" in allowed:
            if self.min is None or self.max is None or self.min > self.max:
                raise ValueError("give min and max, with min no larger than max")
            if not math.isfinite(self.max - self.min):
                raise ValueError("give a narrower range")
            if law.endswith("_values") and self.min <= 0:
                raise ValueError("make min greater than 0, since the scale is logarithmic")
            if law == "int_uniform" and (self.min % 1 or self.max % 1):
                raise ValueError("give whole numbers for min and max")
        return self

    @property
    def law(self) -> str:
        return self.distribution or ("log_uniform_values" if self.scale == "log" else "uniform")

    @property
    def bounded(self) -> bool:
        return "normal" not in self.law

    def at(self, quantile: float) -> float:
        """To six digits, which keeps names readable and 16 from being 15.999999999999998."""
        low, high = self.min or 0, self.max or 0
        if self.law == "int_uniform":
            return min(int(high), math.floor(low + quantile * (high - low + 1)))
        value = self._unrounded(quantile, low, high)
        if self.law.startswith("q_"):
            return float(f"{round(value / (self.q or 1), 0) * (self.q or 1):.12g}")
        value = float(f"{value:.6g}")
        plain = self.law == "uniform" or self.law.endswith("_values")
        return min(max(value, low), high) if plain else value

    def listed(self, most: int) -> Sequence[float] | None:
        """Its values, if they can be counted, up to one more than `most`."""
        low, high = self.min or 0, self.max or 0
        if self.count:
            even = (
                self.model_copy(update={"distribution": "uniform"})
                if self.law == "int_uniform"
                else self
            )
            values = [even.at(index / (self.count - 1)) for index in range(self.count)]
            return values if even is self else [round(value) for value in values]
        if self.law == "int_uniform":
            return range(int(low), min(int(high), int(low) + most) + 1)
        if self.law == "q_uniform":
            steps = int(min((high - low) / (self.q or 1) + 1e-9, most))
            return [float(f"{low + index * (self.q or 1):.12g}") for index in range(steps + 1)]
        return None

    def caution(self, whole: bool) -> str | None:
        """Where W&B's meaning is probably not the writer's. `whole` is for an integer parameter."""
        low, high = self.min or 0, self.max or 0
        if self.law == "int_uniform" and not whole:
            return f"takes only whole numbers, as in W&B; for all between, write min: {low:.1f}"
        exponents = self.law.endswith("log_uniform")
        if exponents and low >= 0 and not (whole and (low % 1 or high % 1)):
            ends = sorted(self._unrounded(quantile, low, high) for quantile in (0, 1))
            return (
                f"{self.law} takes exponents of e, as in W&B, so its real range is "
                f"{ends[0]:.6g} to {ends[1]:.6g}; for {low:g} to {high:g}, use {self.law}_values"
            )
        return None

    def _unrounded(self, quantile: float, low: float, high: float) -> float:
        law = self.law.removeprefix("q_")
        if law == "beta":
            from scipy.special import betaincinv  # Slow to import.

            return float(betaincinv(self.a or 1, self.b or 1, quantile))
        if law.endswith("_values"):  # The inverse of a log-uniform variable is log-uniform too.
            low, high = math.log(low), math.log(high)
        elif law == "inv_log_uniform":
            low, high = -high, -low
        value = low + quantile * (high - low)
        if "normal" in law:
            inside = min(max(quantile, _EDGE), 1 - _EDGE)
            sigma = 1 if self.sigma is None else self.sigma
            value = (self.mu or 0) + sigma * NormalDist().inv_cdf(inside)
        return math.exp(min(value, _LARGEST_EXPONENT)) if "log" in law else value
