"""Metrics, what theory says about them, and their measured values."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

Layer: TypeAlias = Literal["embedding", "features"]
Goal: TypeAlias = Literal["minimize", "maximize"]

Range: TypeAlias = tuple[float, float]
LAYERS: tuple[Layer, ...] = get_args(Layer)
ANY_NUMBER: Range = (-math.inf, math.inf)
FROM_ZERO: Range = (0, math.inf)
ZERO_TO_ONE: Range = (0, 1)
COSINE: Range = (-1, 1)
TASK = ("dataset", "augmentation")
"""A loss is of one task. An easier task lowers it with no better encoder."""
COLLAPSED = "collapsed"
"""The metric that flags a collapse, which reports and scaling answers point out."""
CONVERGED = "train.converged"
BLOCKS = 10
"""Stored held-out data is cut into this many, to measure the noise that comes from its size."""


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
    """Its own. On the other side of the projector it is a variant, such as `norm_cv:features`."""
    headline: bool = False
    """Whether a sweep's summary shows it."""
    goal: Goal | None = None
    """Which way is better. Only a metric with a goal is measured on validation data too."""
    range: Range = ANY_NUMBER
    """The least and the greatest true value. Intervals and predictions stay within them."""
    is_share: bool = False
    """Whether it is a share of the held-out samples, as an accuracy is."""
    tends_to_zero: bool = False
    """Whether it is a signed deviation from 0, so that a power law may describe its size."""
    scale_set_by: tuple[str, ...] = ()
    """The parameters across which it cannot choose a best value, because they change its scale.
    `dataset` and `augmentation` include their options and `augmentation_strength`."""
    is_pass_rate: bool = False
    """Whether it is the share of one or a few tests that pass, so that seeds agree by chance."""

    @property
    def reference(self) -> str | None:
        """The metric that holds its law's value. That of an exact law is `null_NAME`."""
        if self.law is None:
            return None
        return f"null_{self.name}" if self.law.at_dimension else self.law.given_by


def on_split(name: str, split: str) -> str:
    """The variant of a metric that is measured on the `validation` or the `test` split."""
    return f"{name}:{split}"


def on_layer(name: str, layer: Layer | None) -> str:
    """The variant of a metric that is measured at a layer other than its own, if one is given."""
    bare = name.removesuffix(":train")  # A split comes last.
    return f"{bare}:{layer}{name[len(bare) :]}" if layer else name


def on_second_tower(name: str) -> str:
    """The variant of a metric for the second side of paired data. The plain one is the first's."""
    bare, colon, variant = name.partition(":")
    return f"{bare}:tower2{colon}{variant}"


def shown_variants(name: str) -> list[str]:
    """Those of a headline metric that a summary shows, if they were measured."""
    layers = (on_layer(name, layer) for layer in LAYERS)
    return [name, on_split(name, "train"), on_second_tower(name), *layers]


def split_layer(name: str) -> tuple[str, Layer | None]:
    """`rankme:test` and `features` for `rankme:features:test`. None for a metric's own layer."""
    words = name.split(":")
    layer = next((layer for layer in LAYERS if layer in words[1:]), None)
    return ":".join([words[0], *(word for word in words[1:] if word != layer)]), layer


def without_variant(name: str) -> str:
    """`loss_bias` for `loss_bias:N64`."""
    return name.partition(":")[0]


@dataclass(frozen=True)
class HeldOut:
    """How a value depends on a stored data set's held-out samples, which all seeds share."""

    samples: int
    shifts: tuple[float, ...] = ()
    """How far it moves when each block of them is left out. Empty if that is not known."""


@dataclass(frozen=True)
class Measurement:
    """The value of a metric at one step and layer of one trial. Always finite."""

    metric: str
    step: int
    layer: Layer
    value: float
    held_out: HeldOut | None = None
