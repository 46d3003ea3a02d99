"""Metrics that have a value at each layer."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from cltheory_core.charts import Chart


def at_layer(name: str, number: int) -> str:
    return f"{name}:layer{number}"


def with_means(layers: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each layer's finite values, counting from 1, and under the bare name their mean."""
    values: dict[str, float] = {}
    for name in dict.fromkeys(name for layer in layers for name in layer):
        own = _finite(layers, name)
        values |= {name: fmean(own.values())} if own else {}
        values |= {at_layer(name, number): value for number, value in own.items()}
    return values


def layer_chart(
    layers: Sequence[Mapping[str, float]], name: str, title: str, label: str, null: str = ""
) -> list[Chart]:
    """None, if no layer has a value. `null` names the baseline."""
    if not (own := _finite(layers, name)):
        return []
    chart = Chart(
        title=title,
        x_label="layer",
        y_label=label,
        style="marked",
        x=[*own],
        y=[*own.values()],
        expected=[layers[number - 1][f"null_{name}"] for number in own] if null else None,
        expected_label=null,
    )
    return [chart]


def _finite(layers: Sequence[Mapping[str, float]], name: str) -> dict[int, float]:
    found = {number: layer.get(name, math.nan) for number, layer in enumerate(layers, start=1)}
    return {number: value for number, value in found.items() if math.isfinite(value)}
