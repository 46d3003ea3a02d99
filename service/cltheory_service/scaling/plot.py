"""Scaling answers as figures: a panel for each metric, series and axis."""

from __future__ import annotations

import io
import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from cltheory_service.labels import describe
from cltheory_service.scaling.answers import Scaling, ScalingPoint, Series

_COLUMNS, _MAX_PANELS = 4, 32
_STYLES: dict[str, dict[str, Any]] = {
    "trained, with 95% interval": {"marker": "o", "markersize": 4, "linestyle": "none"},
    "power-law fit": {"linewidth": 1.2},
    "untrained control": {"marker": "x", "markersize": 5, "linestyle": ":", "linewidth": 0.8},
    "theory": {"color": "crimson", "linestyle": "--", "linewidth": 1.2, "zorder": 5},
}
_MEASURED, _FIT, _CONTROL, _THEORY = _STYLES.values()
_SIDE_KEY: dict[str, Any] = {"fontsize": 7, "frameon": False, "handletextpad": 0, "borderpad": 0}


def draw(answers: Sequence[Scaling], file_format: Literal["png", "svg"]) -> bytes:
    panels = [(a, s, axis) for a in answers for s in a.series if s.points for axis in a.by]
    shown = panels[:_MAX_PANELS]
    columns = min(_COLUMNS, len(shown)) or 1
    rows = math.ceil(len(shown) / columns) or 1
    figure = Figure(figsize=(max(6.4, 4.1 * columns), 3 * rows + 0.6), layout="constrained")
    for index, (answer, series, axis) in enumerate(shown, start=1):
        _panel(figure.add_subplot(rows, columns, index), answer, series, axis)
    if not shown:
        figure.text(0.5, 0.5, "No finished trial has this metric", ha="center")
    elif len(shown) < len(panels):
        figure.suptitle(f"The first {len(shown)} of {len(panels)} panels: filter to see the rest")
    key = [Line2D([], [], label=name, **{"color": "0.25", **s}) for name, s in _STYLES.items()]
    if not any(series.theory for _, series, _ in shown):
        key.pop()
    figure.legend(handles=key, loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    content = io.BytesIO()
    figure.savefig(content, format=file_format, dpi=110)
    return content.getvalue()


def _panel(axes: Axes, answer: Scaling, series: Series, axis: str) -> None:
    points = series.points
    sign = -1 if all(point.mean < 0 for point in points) else 1
    others = [other for other in answer.by if other != axis]
    lines: dict[tuple[float, ...], list[ScalingPoint]] = defaultdict(list)
    for point in points:
        lines[tuple(point.at(other) for other in others)].append(point)
    colours = colormaps["viridis"](np.linspace(0.1, 0.8, len(lines)))
    for (held, line), colour in zip(sorted(lines.items()), colours, strict=True):
        label = " ".join(f"{name}={value:g}" for name, value in zip(others, held, strict=True))
        _line(axes, series, line, axis, sign, {"color": colour}, label)
    _scale(axes, points, axis, sign)
    axes.set(xlabel=axis, ylabel=("\N{MINUS SIGN}" if sign < 0 else "") + answer.metric)
    axes.yaxis.label.set_parse_math(False)
    name = textwrap.fill(describe(series.fixed, answer.distinguishing()), 44)
    axes.set_title(f"{name}\n{_caption(series, axis)}".strip(), fontsize=9, parse_math=False)
    if others:
        axes.legend(loc="upper left", bbox_to_anchor=(0.97, 1), **_SIDE_KEY)


def _line(
    axes: Axes,
    series: Series,
    points: Sequence[ScalingPoint],
    axis: str,
    sign: int,
    colour: dict[str, Any],
    label: str,
) -> None:
    def signed(values: Sequence[float | None]) -> Any:
        return sign * np.array(values, dtype=float)

    x, means = np.array([p.at(axis) for p in points]), signed([p.mean for p in points])
    errors = [p.ci[1] - p.mean if p.ci else 0 for p in points]
    axes.plot(x, means, label=label, **_MEASURED, **colour)
    axes.errorbar(x, means, errors, fmt="none", capsize=2, linewidth=0.8, **colour)
    axes.plot(x, signed([p.control for p in points]), **_CONTROL, **colour)
    if fit := series.fit:
        powers = [math.prod(p.at(a) ** e.value for a, e in fit.exponents.items()) for p in points]
        axes.plot(x, fit.prefactor * signed(powers), **_FIT, **colour)
    if any(point.theory is not None for point in points):
        marker = "_" if len(points) == 1 else ""
        axes.plot(x, signed([p.theory for p in points]), marker=marker, **_THEORY)
    elif series.theory and axis in series.theory.exponents:
        # The theory gives a rate and no level, so its line starts from the largest x.
        axes.plot(x, means[-1] * (x / x[-1]) ** series.theory.exponents[axis], **_THEORY)


def _scale(axes: Axes, points: Sequence[ScalingPoint], axis: str, sign: int) -> None:
    ticks = sorted({point.at(axis) for point in points})
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    values = [sign * v for p in points for v in (p.mean, p.control, p.theory) if v is not None]
    if min(values) > 0:
        axes.set_yscale("log")
        # An interval may reach below zero, where a logarithmic axis has no end.
        axes.set_ylim(bottom=max(axes.get_ylim()[0], min(values) / 3))
        low, high = axes.get_ylim()
        steps = (1, 2, 5) if high < 300 * low else (1,)
        axes.yaxis.set_major_locator(MaxNLocator(5) if high < 6 * low else LogLocator(subs=steps))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_locator(NullLocator())
    axes.tick_params(labelsize=8)
    axes.grid(alpha=0.2)
    axes.spines[["top", "right"]].set_visible(False)


def _caption(series: Series, axis: str) -> str:
    if series.fit is None:
        return "no fit"
    exponent = series.fit.exponents[axis]
    caption = f"slope {exponent.value:z.2f}"
    if exponent.ci:
        caption += f" [{exponent.ci[0]:z.2f}, {exponent.ci[1]:z.2f}]"
    if series.theory and (expected := series.theory.expected(axis)) is not None:
        caption += f", theory {expected:z.2f}"
    return caption
