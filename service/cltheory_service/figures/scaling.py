"""A scaling answer as log-log panels, which all have the same axes and sign."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from cltheory_service.figures import canvas
from cltheory_service.figures.canvas import Format, Panel, Style
from cltheory_service.records import grouped
from cltheory_service.results.labels import named
from cltheory_service.scaling.rows import TRENDS, place_name, with_interval
from cltheory_service.scaling.schemas import Estimate, Prediction, Scaling, ScalingPoint, Series

_MEASURED: Style = {"marker": "o", "markersize": 4, "linestyle": "none"}
_UNFITTED: Style = _MEASURED | {"markerfacecolor": "white", "zorder": 4}
_PREDICTED: Style = _UNFITTED | {"marker": "D"}
_FIT: Style = {"linewidth": 1.2}
_CONTROL: Style = {"marker": "x", "markersize": 5, "linestyle": ":", "linewidth": 0.8}
_THEORY: Style = {"color": canvas.THEORY, "linestyle": "--", "linewidth": 1.2, "zorder": 5}
_MOST_TICKS, _MOST_OVERLAID = 9, 6


def draw(answer: Scaling, file_format: Format, title: str | None = None) -> bytes:
    shown = [(name, one) for name, one in named(answer.series, answer.swept) if one.points]
    notes = canvas.footnotes(answer, shown[: canvas.MAX_PANELS // len(answer.by)])
    entries = key(answer.series)
    return canvas.render(panels(answer, shown), file_format, key=entries, title=title, notes=notes)


def panels(answer: Scaling, shown: Sequence[tuple[str, Series]]) -> list[Panel]:
    """A few series along one axis are overlaid, unless labels of best values would collide."""
    if len(answer.by) == 1 and 1 < len(shown) <= _MOST_OVERLAID and not answer.best_over:
        return [functools.partial(_overlay, answer, shown)]
    return [functools.partial(_panel, answer, *one, axis) for one in shown for axis in answer.by]


def key(series: Sequence[Series]) -> dict[str, Style]:
    points = [point for one in series for point in one.points]
    entries = [
        ("trained, 95% interval", _MEASURED, True),
        ("not fitted", _UNFITTED, not all(point.in_fit for point in points)),
        ("fit", _FIT, any(one.fit or one.floor_fit for one in series)),
        ("prediction", _PREDICTED, any(p.mean is not None for s in series for p in s.predictions)),
        ("untrained control", _CONTROL, any(point.control is not None for point in points)),
        ("theory", _THEORY, any(map(_shows_theory, series))),
    ]
    return {label: style for label, style, used in entries if used}


def _shows_theory(series: Series) -> bool:
    has_rate = bool(series.theory and series.theory.exponents)
    return has_rate or any(point.theory is not None for point in series.points)


def _overlay(answer: Scaling, shown: Sequence[tuple[str, Series]], axes: Axes) -> None:
    (axis,), colours = answer.by, ("C0", "C1", "C2", "C4", "C5", "C9")  # Red is the theory's.
    for (name, series), colour in zip(shown, colours, strict=False):
        plot = _Plot(axes, answer, series, axis)
        plot.draw([colour], canvas.heading(f"{name}: {_caption(series, axis)}", width=85))
    plot.frame()
    axes.legend(**canvas.KEY, loc="lower left", bbox_to_anchor=(0, 1))


def _panel(answer: Scaling, name: str, series: Series, axis: str, axes: Axes) -> None:
    plot = _Plot(axes, answer, series, axis)
    plot.draw(canvas.shades(len(plot.lines)))
    plot.frame()
    axes.set_title(canvas.heading(name, _caption(series, axis)))
    if plot.others:
        axes.legend(**canvas.SIDE_KEY)


class _Plot:
    """A series along one axis. Where sizes of negative means are fitted, all change their sign."""

    def __init__(self, axes: Axes, answer: Scaling, series: Series, axis: str) -> None:
        self.axes, self.answer, self.series, self.axis = axes, answer, series, axis
        negative = all(point.mean < 0 for one in answer.series for point in one.points)
        self.sign = -1 if negative and any(one.fit for one in answer.series) else 1
        self.others = [other for other in answer.by if other != axis]
        self.lines = grouped(series.points, lambda point: tuple(map(point.at, self.others)))

    def draw(self, colours: Sequence[Any], label: str = "") -> None:
        for values, colour in zip(sorted(self.lines), colours, strict=True):
            held = dict(zip(self.others, values, strict=True))
            self.line(self.lines[values], colour, label or place_name(held))
            self.fit(self.lines[values], held, colour)
        for prediction in _given(self.series):
            colour = "0.25" if self.others else colours[0]
            self.marks([prediction.at[self.axis]], [prediction], _PREDICTED, colour)
        choice = self.answer.best_over
        for point in self.series.points if choice and not self.others else ():
            if choice and (best := getattr(point, choice.parameter, None)) is not None:
                place: Style = {"xytext": (5, 5), "textcoords": "offset points", "fontsize": 7}
                text = f"{best:g}" + (f" ({len(point.ties)} tie)" if point.ties else "")
                self.axes.annotate(text, (point.at(self.axis), self.sign * point.mean), **place)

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
        means = self.sign * np.array([point.mean for point in points])
        ends = np.sort(self.sign * np.array([p.ci or (p.mean, p.mean) for p in points]))
        self.axes.plot(x, means, color=colour, **style)
        errors = abs(ends.T - means)
        self.axes.errorbar(x, means, errors, fmt="none", capsize=2, linewidth=0.8, color=colour)

    def fit(self, points: Sequence[ScalingPoint], held: Mapping[str, float], colour: Any) -> None:
        reach = [point.at(self.axis) for point in points if point.in_fit]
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

    def frame(self) -> None:
        """Axes that hold every series of the answer, drawn here or not."""
        axes, answer = self.axes, self.answer
        points = [point for one in answer.series for point in one.points]
        predictions = [prediction for one in answer.series for prediction in _given(one)]
        chosen = f", at the best {answer.best_over.parameter}" if answer.best_over else ""
        minus = "\N{MINUS SIGN}" if self.sign < 0 else ""
        axes.set(xlabel=self.axis + chosen, ylabel=minus + answer.metric)
        ticks = sorted({p.at(self.axis) for p in points} | {p.at[self.axis] for p in predictions})
        found = [v for p in points for v in (p.mean, p.control, p.theory)]
        values = [self.sign * v for v in (*found, *(p.mean for p in predictions)) if v is not None]
        intervals = [p.ci for p in points] + [p.ci for p in predictions]
        ends = [*values, *(self.sign * end for ci in intervals for end in ci or ())]
        if (least := min(values)) > 0:  # An interval may reach below a logarithmic axis.
            ends = [max(end, least / 3) for end in ends]
        axes.set(
            xscale="log" if ticks[0] > 0 else "linear", yscale="log" if least > 0 else "linear"
        )
        axes.ignore_existing_data_limits = True
        axes.update_datalim([(ticks[0], min(ends)), (ticks[-1], max(ends))])
        axes.autoscale_view()
        ticks = ticks[:: math.ceil(len(ticks) / _MOST_TICKS)]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
        if least > 0:
            low, high = axes.get_ylim()
            decades = LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
            axes.yaxis.set_major_locator(MaxNLocator(5) if high < 6 * low else decades)
            axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axes.yaxis.set_minor_locator(NullLocator())

    def _draw(self, x: Any, y: Any, **style: Any) -> None:
        self.axes.plot(x, self.sign * np.array(y, dtype=float), **style)


def _given(series: Series) -> list[Prediction]:
    return [prediction for prediction in series.predictions if prediction.mean is not None]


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
    if last := (exponent := series.fit.exponents[axis]).last_slope:
        caption += f"; last {last.value:z.2f}, {TRENDS[exponent.trend]}"
    return caption
