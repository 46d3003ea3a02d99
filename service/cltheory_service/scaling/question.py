"""A scaling query, checked."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cltheory_core.metrics import Goal, on_layer, on_split, split_layer, without_variant
from cltheory_core.parameter_names import ALIASES
from cltheory_core.problems import CATALOG, InvalidInput, refusal, suggest
from cltheory_service.results.quantity import Quantity, quantity
from cltheory_service.results.vocabulary import Vocabulary
from cltheory_service.scaling.schemas import Interval, ScalingPoint

EXCESS_LOSS, POPULATION_LOSS = "excess_loss", "population_loss"
_MAX_AXES, _LARGEST = 3, 1e30


class Best(NamedTuple):
    """A parameter to choose in each cell, and what to choose it by."""

    parameter: str
    criterion: Quantity
    goal: Goal


@dataclass(frozen=True)
class Question:
    metric: Quantity
    by: Sequence[str]
    ranges: Mapping[str, Interval] = field(default_factory=dict)
    """Of the axes' values to fit over, ends included."""
    predictions: Sequence[tuple[float, ...]] = ()
    floor: bool = False
    best: Best | None = None

    def fits(self, at: Sequence[float]) -> bool:
        """Whether the point at these values of the axes counts in a fit."""
        limits = (self.ranges.get(axis, (0, math.inf)) for axis in self.by)
        return all(x > 0 and low <= x <= high for x, (low, high) in zip(at, limits, strict=True))


def read_question(
    metric: str,
    by: str,
    *,
    ranges: Sequence[str] = (),
    predictions: Sequence[str] = (),
    floor: bool = False,
    best_over: str | None = None,
    best_by: str | None = None,
    goal: Goal | None = None,
    names: Vocabulary | None = None,
) -> Question:
    """From the options as a query writes them. Raises `InvalidInput`."""
    names = names or Vocabulary()
    asked = quantity(metric, "metric", names)
    axes = [read_axis(axis.strip(), "by", names) for axis in by.split(",")]
    if len(set(axes)) < len(axes) or len(axes) > _MAX_AXES:
        raise _refuse("by", by, f"name up to {_MAX_AXES} parameters once each, as in d, N or d,N")
    if floor and len(axes) > 1:
        raise refusal("floor", "needs a single axis", f"ask by={axes[0]}")
    limits = dict(_range(text, axes) for text in ranges)
    if len(limits) < len(ranges):
        raise refusal("range", "names an axis twice", "give each axis one range")
    if best_over is None and (best_by or goal):
        idle = "best_by" if best_by else "goal"
        raise refusal(idle, "does nothing alone", "give best_over too")
    if best_over in axes:
        raise refusal("best_over", "is also in `by`", "choose another parameter")
    best = None if best_over is None else _choice(asked, best_over, best_by, goal, names)
    return Question(asked, axes, limits, [_place(text, axes) for text in predictions], floor, best)


def read_axis(name: str, option: str, names: Vocabulary) -> str:
    if name in ScalingPoint.model_fields:
        raise refusal(option, f"{name} is also a field of each point", "rename that column")
    return names.parameter(name, option)


def _choice(
    metric: Quantity, parameter: str, best_by: str | None, goal: Goal | None, names: Vocabulary
) -> Best:
    """By the metric itself where one way is better, and else by the population loss."""
    parameter = read_axis(parameter, "best_over", names)
    if not names.registered:  # A table says neither which way is better, nor what is validation.
        criterion = quantity(best_by or metric, "best_by", names)
    else:
        usual = metric if metric.definition.goal else POPULATION_LOSS
        criterion = quantity(best_by or usual, "best_by", names)
        for name in (one for one in criterion.metrics if one.definition.goal is None):
            fix = suggest(name, [n for n, one in names.metrics.items() if one.goal], CATALOG)
            raise refusal("best_by", f"{name} is not measured on validation data", fix)
        criterion = criterion.variant(_on_validation)
    if not (goal := goal or criterion.definition.goal):
        raise refusal("goal", f"{criterion} has none", "add minimize or maximize")
    return Best(parameter, criterion, goal)


def _on_validation(metric: str) -> str:
    return on_split(on_layer(without_variant(metric), split_layer(metric)[1]), "validation")


def _range(text: str, axes: Sequence[str]) -> tuple[str, Interval]:
    """`d:16..128`. Either end may be left out, and so may the name of a lone axis."""
    axis, value = _assignment(text, axes)
    low, dots, high = value.partition("..")
    ends = _number(low or "0"), _number(high or "inf")
    if axis not in axes or not dots or not ends[0] <= ends[1]:
        raise _refuse("range", text, f"write it as {axes[0]}:16..128, for an axis in `by`")
    return axis, ends


def _place(text: str, axes: Sequence[str]) -> tuple[float, ...]:
    """`d:256,N:1024`."""
    pairs = [_assignment(part, axes) for part in text.split(",")]
    values = {axis: _number(value) for axis, value in pairs}
    in_reach = all(1 / _LARGEST <= value <= _LARGEST for value in values.values())
    if sorted(axis for axis, _ in pairs) != sorted(axes) or not in_reach:
        example = ",".join(f"{axis}:256" for axis in axes)
        fix = f"give each axis one positive value, as in {example}; repeat it for more points"
        raise _refuse("predict", text, fix)
    return tuple(values[axis] for axis in axes)


def _assignment(text: str, axes: Sequence[str]) -> tuple[str, str]:
    axis, _, value = text.replace("=", ":").rpartition(":")
    axis = axis.strip() if axis.strip() in axes else ALIASES.get(axis.strip(), axis.strip())
    return axis or (axes[0] if len(axes) == 1 else ""), value.strip()


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _refuse(option: str, text: str, fix: str) -> InvalidInput:
    return refusal(option, f"{text!r} is not allowed", fix)
