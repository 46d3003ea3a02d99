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
    """What theory predicts for a metric. Scaling fits show the prediction beside the measurement.

    Attributes:
        statement: The prediction in words.
        exponents: The predicted asymptotic exponent for each axis, as in `{"d": -0.5}`.
        at_dimension: A function from the embedding's dimension d to the exact predicted value.
        given_by: An alternative to `at_dimension`: the name of another of the part's metrics, which
            holds each trial's predicted value, such as a bound or a null.

    Example:
        >>> import math
        >>> from cltheory import Law, Metric
        >>> law = Law("|z| = sqrt(d)", exponents={"d": 0.5}, at_dimension=math.sqrt)
        >>> Metric("mean_length", "Mean |z|.", law=law).law.at_dimension(16)
        4.0
    """

    statement: str
    exponents: Mapping[str, float] = field(default_factory=dict)
    at_dimension: Callable[[int], float] | None = None
    given_by: str | None = None


@dataclass(frozen=True)
class Metric:
    """The declaration of a number that an analyser measures or an objective logs.

    List metrics in `Analyser.metrics` or `Objective.curves`. Give all but the first two arguments
    by keyword. In results, `NAME:VARIANT` is the same quantity under another setting.

    Attributes:
        name: Lower-case letters, digits and underscores. An objective's curve is `train.NAME`.
        meaning: What the metric measures, for the catalog and for reports.
        law: What theory predicts for it, or None.
        layer: Where it is measured: `embedding` or `features`. Measured on the other side of the
            projector, it is a variant, such as `norm_cv:features`.
        headline: Whether a sweep's summary shows it.
        goal: Which direction is better: `minimize`, `maximize` or None. Only a metric with a goal
            is measured on validation data too.
        range: Its lowest and highest possible values. Intervals and predictions stay within them.
        is_share: Whether it is a fraction of the held-out samples, such as an accuracy.
        tends_to_zero: Whether it is a signed deviation from 0, so that a power law may be fitted to
            its absolute value.
        scale_set_by: The parameters that change its scale, so that it cannot be used to choose
            their best value. `dataset` and `augmentation` include those parts' options and
            `augmentation_strength`.

    Example:
        >>> from cltheory import Metric
        >>> Metric("top5", "Top-5 accuracy.", goal="maximize", range=(0, 1), is_share=True).layer
        'embedding'
    """

    name: str
    meaning: str
    law: Law | None = None
    layer: Layer = "embedding"
    headline: bool = False
    goal: Goal | None = None
    range: Range = ANY_NUMBER
    is_share: bool = False
    tends_to_zero: bool = False
    scale_set_by: tuple[str, ...] = ()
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
