"""The answer to a scaling query."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel, ConfigDict

Interval = tuple[float, float]


class Answer(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Exponent(Answer):
    value: float
    ci: Interval | None
    """95%, from the leave-one-seed-out jackknife. It covers seed noise only."""


class Fit(Answer):
    """mean = prefactor x the product of each axis to its exponent."""

    exponents: dict[str, Exponent]
    prefactor: float
    r2: float | None
    """In logarithms. Null where the fit has no freedom left, or nothing to explain."""


class ScalingPoint(Answer):
    """One cell. It also holds its `d` or `N`, and any parameter tied to them."""

    model_config = ConfigDict(extra="allow")

    mean: float
    ci: Interval | None
    """95%, Student's t over the seeds."""
    seeds: int
    control: float | None
    """The mean of the same trials before training."""
    theory: float | None

    def at(self, axis: str) -> float:
        return float(getattr(self, axis))


class Theory(Answer):
    statement: str
    exponents: dict[str, float]
    """Asymptotic."""
    exponents_on_grid: dict[str, float]
    """The same fit to the exact law on the same points: the one to compare a measurement with."""

    def expected(self, axis: str) -> float | None:
        return self.exponents_on_grid.get(axis, self.exponents.get(axis))


class Series(Answer):
    """Trials that agree in everything but the seed and the axes asked for."""

    fixed: dict[str, Any]
    points: list[ScalingPoint]
    fit: Fit | None
    control_fit: Fit | None
    """The same fit before training. Null also where the controls differ in sign."""
    theory: Theory | None
    excluded: dict[str, int]
    """Trials that are left out, by their state. `unmeasured` ones finished without this metric."""
    notes: list[str]


class Scaling(Answer):
    metric: str
    by: list[str]
    series: list[Series]
    notes: list[str]

    def distinguishing(self) -> list[str]:
        """The fewest names of `fixed`, taken in order, that tell the series apart."""
        names: list[str] = []
        groups = 1
        for name in dict.fromkeys(name for series in self.series for name in series.fixed):
            keys = {repr([s.fixed.get(n) for n in (*names, name)]) for s in self.series}
            if len(keys) > groups:
                names, groups = [*names, name], len(keys)
        return names
