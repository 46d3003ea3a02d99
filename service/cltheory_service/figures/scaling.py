"""A scaling answer as log-log panels: one for each series and axis."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from cltheory_service.figures import canvas
from cltheory_service.figures.canvas import Format, Panel, Style
from cltheory_service.records import grouped
from cltheory_service.results.labels import named
from cltheory_service.scaling.rows import with_interval
from cltheory_service.scaling.schemas import Estimate, Prediction, Scaling, ScalingPoint, Series

_MEASURED: Style = {"marker": "o", "markersize": 4, "linestyle": "none"}
_UNFITTED: Style = _MEASURED | {"markerfacecolor": "white", "zorder": 4}
_PREDICTED: Style = _UNFITTED | {"marker": "D"}
_FIT: Style = {"linewidth": 1.2}
_CONTROL: Style = {"marker": "x", "markersize": 5, "linestyle": ":", "linewidth": 0.8}
_THEORY: Style = {"color": canvas.THEORY, "linestyle": "--", "linewidth": 1.2, "zorder": 5}
_MOST_TICKS = 9


def draw(
    answers: Sequence[Scaling],
    file_format: Format,
    title: str | None = None,
    swept: Collection[str] = (),
) -> bytes:
    shown = [
        panel
        for answer in answers
        for name, series in named(answer.series, swept)
        for panel in panels(answer, series, name)
    ]
    everything = [series for answer in answers for series in answer.series]
    return canvas.render(shown, file_format, key=key(everything), title=title)


def panels(answer: Scaling, series: Series, name: str) -> list[Panel]:
    axes = answer.by if series.points else []
    return [functools.partial(_panel, answer, series, name, axis) for axis in axes]


def key(series: Sequence[Series]) -> dict[str, Style]:
    points = [point for one in series for point in one.points]
    entries = [
        ("trained, 95% interval", _MEASURED, True),
        ("not fitted", _UNFITTED, not all(point.in_fit for point in points)),
        ("fit", _FIT, any(one.fit or one.floor_fit for one in series)),
        ("prediction", _PREDICTED, any(one.predictions for one in series)),
        ("untrained control", _CONTROL, any(point.control is not None for point in points)),
        ("theory", _THEORY, any(map(_shows_theory, series))),
    ]
    return {label: style for label, style, used in entries if used}


def _shows_theory(series: Series) -> bool:
    has_rate = bool(series.theory and series.theory.exponents)
    return has_rate or any(point.theory is not None for point in series.points)


def _panel(answer: Scaling, series: Series, name: str, axis: str, axes: Axes) -> None:
    points, plot = series.points, _Plot(axes, series, axis)
    others = [other for other in answer.by if other != axis]
    lines = grouped(points, lambda point: tuple(point.at(other) for other in others))
    for values, colour in zip(sorted(lines), canvas.shades(len(lines)), strict=True):
        held = dict(zip(others, values, strict=True))
        label = " ".join(f"{other}={value:g}" for other, value in held.items())
        plot.line(lines[values], colour, label)
        plot.fit(lines[values], held, colour)
    for prediction in series.predictions:
        plot.marks([prediction.at[axis]], [prediction], _PREDICTED, "0.25")
    plot.scale()
    if answer.best_over and not others:
        for point in points:
            if (best := getattr(point, answer.best_over.parameter, None)) is not None:
                place: Style = {"xytext": (5, 5), "textcoords": "offset points", "fontsize": 7}
                axes.annotate(f"{best:g}", (point.at(axis), plot.sign * point.mean), **place)
    chosen = f", at the best {answer.best_over.parameter}" if answer.best_over else ""
    minus = "\N{MINUS SIGN}" if plot.sign < 0 else ""
    axes.set(xlabel=axis + chosen, ylabel=minus + answer.metric)
    axes.set_title(canvas.heading(name, _caption(series, axis)))
    if others:
        axes.legend(**canvas.SIDE_KEY)


class _Plot:
    """A series along one axis. If all its means are negative, it is drawn with the other sign."""

    def __init__(self, axes: Axes, series: Series, axis: str) -> None:
        self.axes, self.series, self.axis = axes, series, axis
        self.sign = -1 if all(point.mean < 0 for point in series.points) else 1

    def line(self, points: Sequence[ScalingPoint], colour: Any, label: str) -> None:
        x = np.array([p.at(self.axis) for p in points])
        unfitted = [p for p in points if not p.in_fit]
        self.marks(x, points, _MEASURED | {"label": label}, colour)
        self.marks([p.at(self.axis) for p in unfitted], unfitted, _UNFITTED, colour)
        self._draw(x, [p.control for p in points], color=colour, **_CONTROL)
        if any(point.theory is not None for point in points):
            marker = "_" if len(points) == 1 else ""
            self._draw(x, [p.theory for p in points], marker=marker, markersize=14, **_THEORY)
        elif (theory := self.series.theory) and (rate := theory.expected(self.axis)) is not None:
            # The theory gives a rate and no level, so its line starts from the largest x.
            self._draw(x, points[-1].mean * (x / x[-1]) ** rate, **_THEORY)

    def marks(
        self, x: Any, points: Sequence[ScalingPoint | Prediction], style: Style, colour: Any
    ) -> None:
        if not points:
            return
        means = np.array([self.sign * point.mean for point in points])
        ends = np.sort([[self.sign * end for end in p.ci or (p.mean, p.mean)] for p in points])
        self.axes.plot(x, means, color=colour, **style)
        errors = abs(ends.T - means)
        self.axes.errorbar(x, means, errors, fmt="none", capsize=2, linewidth=0.8, color=colour)

    def fit(self, points: Sequence[ScalingPoint], held: Mapping[str, float], colour: Any) -> None:
        reach = [point.at(self.axis) for point in points if point.in_fit]
        reach += [p.at[self.axis] for p in self.series.predictions if held.items() <= p.at.items()]
        if not reach:
            return
        x = np.geomspace(min(reach), max(reach), 40)
        if floor := self.series.floor_fit:
            y = floor.floor.value + floor.prefactor.value * x**floor.exponent.value
        elif fit := self.series.fit:
            level = math.prod(value ** fit.exponents[other].value for other, value in held.items())
            y = fit.prefactor * level * x ** fit.exponents[self.axis].value
        else:
            return
        self._draw(x, y, color=colour, **_FIT)

    def scale(self) -> None:
        axes, points, predictions = self.axes, self.series.points, self.series.predictions
        ticks = sorted({p.at(self.axis) for p in points} | {p.at[self.axis] for p in predictions})
        if ticks[0] > 0:
            axes.set_xscale("log")
        ticks = ticks[:: math.ceil(len(ticks) / _MOST_TICKS)]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
        values = [v for p in points for v in (p.mean, p.control, p.theory) if v is not None]
        least = min(self.sign * v for v in (*values, *(p.mean for p in predictions)))
        if least > 0:
            axes.set_yscale("log")
            # An interval may reach below zero, where a logarithmic axis has no end.
            axes.set_ylim(bottom=max(axes.get_ylim()[0], least / 3))
            low, high = axes.get_ylim()
            decades = LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
            axes.yaxis.set_major_locator(MaxNLocator(5) if high < 6 * low else decades)
            axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axes.yaxis.set_minor_locator(NullLocator())

    def _draw(self, x: Any, y: Any, **style: Any) -> None:
        self.axes.plot(x, self.sign * np.array(y, dtype=float), **style)


def _caption(series: Series, axis: str) -> str:
    def shown(estimate: Estimate) -> str:
        return with_interval(estimate.value, estimate.ci, "z.3f")

    if floor := series.floor_fit:
        return f"exponent {shown(floor.exponent)}, floor {floor.floor.value:.3g}"
    if series.fit is None:
        return "no fit"
    caption = f"slope {shown(series.fit.exponents[axis])}"
    if series.theory and (expected := series.theory.expected(axis)) is not None:
        caption += f", theory {expected:z.3f}"
    return caption
