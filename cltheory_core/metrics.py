"""Metrics, what theory says about them, and their measured values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Layer: TypeAlias = Literal["embedding", "features"]


@dataclass(frozen=True)
class Law:
    """What theory predicts for a metric."""

    statement: str
    exponents: Mapping[str, float] = field(default_factory=dict)
    """The asymptotic power of each axis that the law names."""
    at_dimension: Callable[[int], float] | None = None
    """The exact value at embedding dimension d."""
    bounded_by: str | None = None
    """A metric of the same trial that bounds this one from above."""


@dataclass(frozen=True)
class Metric:
    """A named quantity. `name:variant` is the same quantity under a setting that it names."""

    name: str
    meaning: str
    law: Law | None = None
    layer: Layer = "embedding"
    headline: bool = False
    """Whether a sweep's summary shows it."""


def without_variant(name: str) -> str:
    """`loss_bias` for `loss_bias:N64`."""
    return name.partition(":")[0]


@dataclass(frozen=True)
class Measurement:
    """The value of a metric at one step and layer of one trial. Always finite."""

    metric: str
    step: int
    layer: Layer
    value: float
