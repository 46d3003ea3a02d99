"""Metrics, what theory says about them, and their measured values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Layer: TypeAlias = Literal["embedding", "features"]
Goal: TypeAlias = Literal["minimize", "maximize"]

COLLAPSED = "collapsed"
"""The metric that flags a collapse, which reports and scaling answers point out."""


@dataclass(frozen=True)
class Law:
    """What theory predicts for a metric."""

    statement: str
    exponents: Mapping[str, float] = field(default_factory=dict)
    """The asymptotic power of each axis that the law names."""
    at_dimension: Callable[[int], float] | None = None
    """The exact value at embedding dimension d."""
    given_by: str | None = None
    """The metric of the same trial that holds the law's value: a bound, or a null."""


@dataclass(frozen=True)
class Metric:
    """A named quantity. `name:variant` is the same quantity under a setting that it names."""

    name: str
    meaning: str
    law: Law | None = None
    layer: Layer = "embedding"
    headline: bool = False
    """Whether a sweep's summary shows it."""
    goal: Goal | None = None
    """Which way is better. Only a metric with a goal is measured on validation data too."""


def on_split(name: str, split: str) -> str:
    """The variant of a metric that is measured on the `validation` or the `test` split."""
    return f"{name}:{split}"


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
