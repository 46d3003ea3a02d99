"""A scaling answer as log-log panels, which all have the same axes and sign."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from cltheory_service.collecting import grouped
from cltheory_service.figures import canvas, optimum
from cltheory_service.figures.canvas import Format, Panel, Style
from cltheory_service.scaling.rows import TRENDS, plotted_sign
from cltheory_service.scaling.schemas import Estimate, Prediction, Scaling, ScalingPoint, Series
from cltheory_service.scaling.wording import AS_TYPED, Wording

_PREDICTED: Style = canvas.UNFITTED | {"marker": "D"}
_FIT: Style = {"linewidth": 1.2}
CONTROL: Style = {"marker": "x", "markersize": 5, "linestyle": ":", "linewidth": 0.8}
_THEORY: Style = {"color": canvas.THEORY, "linestyle": "--", "linewidth": 1.2, "zorder": 5}


def draw(
    answer: Scaling,
    file_format: Format,
    title: str | None = None,
    words: Wording = AS_TYPED,
    *,
    small_print: bool = True,
) -> bytes:
    every = words.named(answer.series, answer.swept)
    shown = [(name, one) for name, one in every if one.points]
    noted = shown[: canvas.MAX_PANELS // len(answer.by)]
    notes, unprinted = canvas.notes(answer, noted, file_format) if small_print else ([], [])
    drawn, entries = panels(answer, shown, words), key(answer.series)
    return canvas.render(
        drawn, file_format, key=entries, title=title, notes=notes, unprinted=unprinted
    )


def panels(
    answer: Scaling, shown: Sequence[tuple[str, Series]], words: Wording = AS_TYPED
) -> list[Panel]:
    """A few series along one axis are overlaid, unless labels of best values would collide."""
    if len(answer.by) == 1 and 1 < len(shown) <= len(canvas.LOOKS) and not answer.best_over:
        return [functools.partial(overlay, answer, words, shown)]
    found: list[Panel] = []
    for name, series in shown:
        kinds: list[Callable[..., None]] = [functools.partial(_panel, answer)]
        kinds += [optimum.panel] if _has_optima(series) else []
        found += [functools.partial(k, words, name, series, a) for k in kinds for a in answer.by]
    return found


def key(series: Sequence[Series], *, optima: bool = True) -> dict[str, Style]:
    points = [point for one in series for point in one.points]
    controlled = any(point.control is not None for point in points)
    entries = [
        (f"{'trained' if controlled else 'estimate'}, 95% interval", canvas.MEASURED, True),
        ("not fitted", canvas.UNFITTED, not all(point.in_fit for point in points)),
        ("fit", _FIT, any(one.fit or one.floor_fit for one in series)),
        ("prediction", _PREDICTED, any(p.mean is not None for s in series for p in s.predictions)),
        ("untrained control", CONTROL, controlled),
        ("best value tried", optimum.TRIED, optima and any(map(_has_optima, series))),
        ("theory", _THEORY, any(map(_shows_theory, series))),
    ]
    return {label: style for label, style, used in entries if used}


def _has_optima(series: Series) -> bool:
    return bool(series.optimum and any(point.value for point in series.optimum.points))


def _shows_theory(series: Series) -> bool:
    has_rate = bool(series.theory and series.theory.exponents)
    return has_rate or any(point.theory is not None for point in series.points)


def overlay(
    answer: Scaling,
    words: Wording,
    shown: Sequence[tuple[str, Series]],
    axes: Axes,
    looks: Sequence[Style] = canvas.LOOKS,
    title: str = "",
) -> None:
    (axis,) = answer.by
    for (name, series), look in zip(shown, looks, strict=False):
        plot = _Plot(axes, answer, words, series, axis)
        plot.draw([look] * len(plot.lines), f"{name}: {_caption(words, series, axis)}")
    plot.frame()
    canvas.top_key(axes, title)


def _panel(
    answer: Scaling, words: Wording, name: str, series: Series, axis: str, axes: Axes
) -> None:
    plot = _Plot(axes, answer, words, series, axis)
    plot.draw(canvas.ordered_looks(len(plot.lines)))
    plot.frame()
    axes.set_title(canvas.heading(name, _caption(words, series, axis)))
    if plot.others:
        canvas.side_key(axes)
    elif answer.best_over and not words.paper:
        plot.name_the_best(answer.best_over.parameter)


class _Plot:
    """A series along one axis."""

    def __init__(
        self, axes: Axes, answer: Scaling, words: Wording, series: Series, axis: str
    ) -> None:
        self.words = words
        self.axes, self.answer, self.series, self.axis = axes, answer, series, axis
        self.sign = plotted_sign(answer.series)
        self.others = [other for other in answer.by if other != axis]
        self.lines = grouped(series.points, lambda point: tuple(map(point.at, self.others)))

    def draw(self, looks: Sequence[Style], label: str = "") -> None:
        for values, look in zip(sorted(self.lines), looks, strict=True):
            held = dict(zip(self.others, values, strict=True))
            self.line(
                self.lines[values], look, label or self.words.setting(canvas.tidy(held), held)
            )
            self.fit(self.lines[values], held, look["color"])
        if given := _given(self.series):
            colour = "0.25" if self.others else looks[0]["color"]
            self.marks([p.at[self.axis] for p in given], given, _PREDICTED | {"color": colour})

    def name_the_best(self, parameter: str) -> None:
        for point in self.series.points:
            if (best := (point.model_extra or {}).get(parameter)) is not None:
                place: Style = {"xytext": (5, 5), "textcoords": "offset points", "fontsize": 7}
                text = f"{best:g}" + (f" ({len(point.ties)} tie)" if point.ties else "")
                self.axes.annotate(text, (point.at(self.axis), self.sign * point.mean), **place)

    def line(self, points: Sequence[ScalingPoint], look: Style, label: str) -> None:
        x = np.array([p.at(self.axis) for p in points])
        unfitted = [p for p in points if not p.in_fit]
        self.marks(x, points, look | {"label": label})
        self.marks([p.at(self.axis) for p in unfitted], unfitted, canvas.UNFITTED | look)
        self._draw(x, [p.control for p in points], color=look["color"], **CONTROL)
        if any(point.theory is not None for point in points):
            marker = "_" if len(points) == 1 else ""
            self._draw(x, [p.theory for p in points], marker=marker, markersize=14, **_THEORY)
        elif (theory := self.series.theory) and (rate := theory.expected(self.axis)) is not None:
            # The theory gives a rate and no level, so its line starts from the largest x.
            self._draw(x, points[-1].mean * (x / x[-1]) ** rate, **_THEORY)

    def marks(self, x: Any, points: Sequence[ScalingPoint | Prediction], style: Style) -> None:
        sign = self.sign
        found = [
            (place, sign * (p.mean or 0), p.ci and (sign * p.ci[0], sign * p.ci[1]))
            for place, p in zip(x, points, strict=True)
        ]
        canvas.estimates(self.axes, found, **style)

    def fit(self, points: Sequence[ScalingPoint], held: Mapping[str, float], colour: Any) -> None:
        if reach := [point.at(self.axis) for point in points if point.in_fit]:
            x = np.geomspace(min(reach), max(reach), 40)
            y = [self.series.fitted({**held, self.axis: place}) for place in x]
            self._draw(x, y, color=colour, **_FIT)

    def frame(self) -> None:
        """Axes that hold every series of the answer, drawn here or not."""
        axes, answer = self.axes, self.answer
        points = [point for one in answer.series for point in one.points]
        predictions = [prediction for one in answer.series for prediction in _given(one)]
        words, best = self.words, answer.best_over
        chosen = f", at the best {words.name(best.parameter)}" if best else ""
        metric = words.name(answer.metric)
        if self.sign < 0:
            metric = canvas.MINUS + (metric if answer.metric.isidentifier() else f"({metric})")
        label = canvas.heading(words.axis(self.axis, self.series.fixed) + chosen)
        axes.set(xlabel=label, ylabel=canvas.upright(metric))
        ticks = [p.at(self.axis) for p in points] + [p.at[self.axis] for p in predictions]
        found = [v for p in points for v in (p.mean, p.control, p.theory)]
        values = [self.sign * v for v in (*found, *(p.mean for p in predictions)) if v is not None]
        intervals = [p.ci for p in points] + [p.ci for p in predictions]
        ends = [*values, *(self.sign * end for ci in intervals for end in ci or ())]
        if (least := min(values)) > 0:  # An interval may reach below a logarithmic axis.
            ends = [max(end, least / 3) for end in ends]
        canvas.frame(axes, ticks, min(ends), max(ends), log=least > 0)

    def _draw(self, x: Any, y: Any, **style: Any) -> None:
        self.axes.plot(x, self.sign * np.array(y, dtype=float), **style)


def _given(series: Series) -> list[Prediction]:
    return [prediction for prediction in series.predictions if prediction.mean is not None]


def _caption(words: Wording, series: Series, axis: str) -> str:
    """A paper's figure leaves the last slope to its table, unless the curve still bends."""
    if floor := series.floor_fit:
        return f"exponent {canvas.slope(floor.exponent)}, floor\xa0{floor.floor.value:.3g}"
    if series.fit is None:
        return "no fit"
    caption = f"slope {canvas.slope(exponent := series.fit.exponents[axis])}"
    if series.theory and (expected := series.theory.expected(axis)) is not None:
        caption += f", theory {canvas.slope(Estimate(value=expected, ci=None))}"
    if words.paper:
        return caption + f", {TRENDS['bending']}" * (exponent.trend == "bending")
    if last := exponent.last_slope:
        caption += f"; last {last.value:z.2f}, {TRENDS[exponent.trend]}".replace("-", canvas.MINUS)
    return caption
