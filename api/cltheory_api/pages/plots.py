"""Answers and curves as figures for Plotly. The page's script gives them the theme's colours."""

import html
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cltheory_core.problems import shortened
from cltheory_core.training import convergence
from cltheory_service.records import Trial, grouped, spread
from cltheory_service.results.labels import (
    describe,
    distinguishing,
    named,
    printable,
    trial_name,
)
from cltheory_service.results.matching import is_number
from cltheory_service.scaling.importance import Search
from cltheory_service.scaling.rows import figure, place_name, plotted_sign, with_interval
from cltheory_service.scaling.schemas import Comparison, Interval, Scaling, ScalingPoint, Series
from cltheory_service.scaling.wording import Wording
from cltheory_service.service import SweepService

_Mark: TypeAlias = tuple[float, float, Interval | None, str]
"""Its x, its y, the interval of its y, and what hovering adds."""
_MOST_LINES, _MOST_POINTS, _MOST_TRIED, _MOST_TICKS = 16, 400, 300, 9
_COLOURS = ("#2b83c9", "#e69f00", "#00a878", "#cc79a7", "#56b4e9", "#d55e00", "#9a7fd1")
_SYMBOLS = {"circle": "●", "triangle-up": "▲", "square": "■", "triangle-down": "▼", "cross": "✚"}
_OF_CONVERGENCE = {metric.name for metric in convergence.METRICS}
_GREY, _THEORY = "#8a939e", "#e0434f"


class Look(NamedTuple):
    colour: str
    symbol: str = "circle"

    @property
    def glyph(self) -> str:
        return _SYMBOLS[self.symbol]


@dataclass
class Plot:
    title: str
    x: str
    y: str
    log_x: bool = True
    log_y: bool = True
    """Each only if all its values are positive."""
    traces: list[dict[str, Any]] = field(default_factory=list)
    key: dict[str, Look] = field(default_factory=dict)
    layout: dict[str, Any] = field(default_factory=dict)
    meanings: dict[str, str] = field(default_factory=dict)
    """Of the kinds of line and mark that it has."""
    places: set[float] = field(default_factory=set)
    ends: list[float] = field(default_factory=list)
    """The x of each mark, and the ends of their intervals."""

    def line(
        self,
        x: Iterable[Any],
        y: Iterable[Any],
        colour: str,
        hover: Iterable[str] = (),
        **more: Any,
    ) -> None:
        style = {
            "color": colour,
            "width": more.pop("width", 1.5),
            "dash": more.pop("dash", "solid"),
        }
        texts = [*map(_text, hover)]
        shown = {"hovertext": texts, "hoverinfo": "text" if texts else "skip"}
        self.traces.append({"x": [*x], "y": [*y], "mode": "lines", "line": style} | shown | more)

    def marks(self, name: str, found: Sequence[_Mark], look: Look, symbol: str = "") -> None:
        if not found:
            return
        x, y, intervals, _ = zip(*found, strict=True)
        ends = np.sort([ci or (value, value) for value, ci in zip(y, intervals, strict=True)])
        bars = {"array": [*(ends[:, 1] - y)], "arrayminus": [*(y - ends[:, 0])]}
        self.places.update(x)
        self.ends += [*ends.flat]
        self.meanings |= {"Bars": "95% intervals"} if any(intervals) else {}
        if symbol.endswith("open"):
            self.meanings["Open marks"] = "predicted, or left out of the fit"
        self.line(
            x,
            y,
            look.colour,
            [f"{name}\n{self.x}={figure(place)}\n{words}".strip() for place, *_, words in found],
            mode="markers",
            marker={"color": look.colour, "symbol": symbol or look.symbol, "size": 8},
            error_y=bars | {"color": look.colour, "thickness": 1.2, "width": 3},
        )

    def json(self) -> str:
        def axis(name: str, label: str, logarithmic: bool) -> dict[str, Any]:
            values = [v for trace in self.traces for v in trace[name] if v is not None]
            title = {"title": {"text": _text(shortened(label, 44)), "standoff": 8}}
            if not (logarithmic and min(values, default=0) > 0):
                return title | {"type": "linear"}
            ends = [*values, *(end for end in self.ends if end > 0 and name == "y")]
            span = max(ends) / min(ends)
            ticks = {"dtick": "D2"} if 6 < span < 1000 else {}  # At 1, 2 and 5.
            return title | ticks | {"type": "log", "tickformat": "~g"}

        x, y = axis("x", self.x, self.log_x), axis("y", self.y, self.log_y)
        if 0 < len(ticks := sorted(self.places)) <= _MOST_TICKS:
            x |= {"tickvals": ticks, "ticktext": [*map(figure, ticks)]}
        return json.dumps({"data": self.traces, "layout": {"xaxis": x, "yaxis": y} | self.layout})


class Figure(NamedTuple):
    plots: list[Plot]
    left_out: int = 0
    """Series for which there was no room."""

    @property
    def meanings(self) -> dict[str, str]:
        return {kind: words for plot in self.plots for kind, words in plot.meanings.items()}


def scaling(answer: Scaling) -> Figure:
    """The series overlaid along each axis, and then any optima."""
    every = [(name, one) for name, one in named(answer.series, answer.swept) if one.points]
    lines = (len(_lines(one, answer.by, axis)) for _, one in every for axis in answer.by)
    shown = spread(every, max(1, _MOST_LINES // max(lines, default=1)))
    found = [_overlay(answer.metric, answer.by, axis, shown, _looks()) for axis in answer.by]
    found += [_optima(axis, shown) for axis in answer.by]
    return Figure([plot for plot in found if plot.traces], len(every) - len(shown))


def comparison(answer: Comparison, words: Wording) -> Figure:
    """The series over their baselines, and their paired differences from those."""
    every = [one for one in answer.series if one.own.points or one.baseline.points]
    shown, axis = spread(every, _MOST_LINES // 2), answer.by
    baselines = {one.baseline.model_dump_json(): one for one in shown}.values()
    settings = [one.fixed for one in shown]
    settings += [one.baseline.fixed | {answer.between: answer.baseline} for one in baselines]
    telling = distinguishing(settings, [answer.between, *answer.swept])
    names = [words.setting(one, dict.fromkeys([answer.between, *telling])) for one in settings]
    series = [*(one.own for one in shown), *(one.baseline for one in baselines)]
    labels = [*names[: len(shown)], *(f"{name} (baseline)" for name in names[len(shown) :])]
    means = _overlay(answer.metric, [axis], axis, [*zip(labels, series, strict=True)], _looks())
    gaps = Plot("Paired difference from the baseline", axis, "difference", log_y=False)
    for name, one, look in zip(names, shown, _looks(), strict=False):
        found: list[_Mark] = [
            (p.at(axis), p.difference, p.ci, _said("difference", p.difference, p.ci, p.seeds))
            for p in one.points
        ]
        gaps.line([mark[0] for mark in found], [mark[1] for mark in found], look.colour, width=0.8)
        gaps.marks(name, found, look)
        _controls(gaps, name, [(p.at(axis), p.control) for p in one.points], look)
        for crossing in one.crossings:
            low, high = crossing.ci or (crossing.value, crossing.value)
            where = f"{name}\ncrosses at {axis}={with_interval(crossing.value, crossing.ci, '.3g')}"
            x, gaps.meanings["A band on zero"] = (low, crossing.value, high), "a crossing"
            gaps.line(x, [0] * 3, look.colour, [where] * 3, width=7, opacity=0.5)
        gap = one.exponent_difference
        slopes = f": exponents differ by {with_interval(gap.value, gap.ci, '+z.3f')}" if gap else ""
        gaps.key[name + slopes] = look
    if gaps.places:
        gaps.line((min(gaps.places), max(gaps.places)), (0, 0), _GREY, width=1)
    return Figure([plot for plot in (means, gaps) if plot.places], len(every) - len(shown))


def curves(service: SweepService, trials: Sequence[Trial], naming: Sequence[str]) -> list[Plot]:
    """A plot for each metric that moves in training. A line is a trial, and leads to its page."""
    looks = dict(zip(dict.fromkeys(t.configuration for t in trials), _looks(), strict=False))
    found = []
    for metric, stored in service.curves([trial.id for trial in trials]).items():
        moves = metric.startswith("train.") or any(len(values) > 2 for values in stored.values())
        if not moves or metric in _OF_CONVERGENCE:
            continue
        found.append(plot := Plot(metric, "step", "", log_x=False, log_y=False))
        for trial in (trial for trial in trials if trial.id in stored):
            points, look = (
                spread([*stored[trial.id].items()], _MOST_POINTS),
                looks[trial.configuration],
            )
            name = trial_name(trial.parameters, trial.seed, naming)
            plot.line(
                [step for step, _ in points],
                [value for _, value in points],
                look.colour,
                [f"{name}\nstep {step}: {figure(value)}" for step, value in points],
                mode="lines+markers",
                marker={
                    "size": [0 if points[8:] else 5] * (len(points) - 1) + [8],
                    "symbol": look.symbol,
                    "opacity": 1,
                },
                meta=f"/trials/{trial.id}" if trials[1:] else "",
            )
            if trials[1:] and len(looks) <= _MOST_LINES:
                plot.key[describe(trial.parameters, naming) or "all trials"] = look
    return sorted(
        found, key=lambda plot: (plot.title != "train.loss", not plot.title.startswith("train."))
    )


def parallel(search: Search) -> Plot:
    """Each configuration as a line through its values. Plotly's own kind would need WebGL."""
    tried = spread(search.tried, _MOST_TRIED)
    rows = [{**one.parameters, search.metric: one.mean} for one in tried]
    names, plot = [*search.names, search.metric], Plot("", "", "", log_x=False, log_y=False)
    heights = [_heights([row.get(name) for row in rows]) for name in names]
    for rank, (one, row) in reversed([*enumerate(zip(tried, rows, strict=True))]):
        good = one.mean is not None and rank < max(3, len(tried) // 10)
        words = "\n".join(f"{name}={_value(row.get(name))}" for name in names)
        plot.line(
            range(len(names)),
            [height[row.get(name)] for name, height in zip(names, heights, strict=True)],
            _GREY if not good else _COLOURS[0] if rank else _COLOURS[1],
            [words] * len(names),
            width=2.5 if good else 1,
            opacity=1 if good else 0.45,
            dash="dot" if one.mean is None else "solid",
            meta=f"/trials/{one.trial}",
        )
    plot.key = {"the best": Look(_COLOURS[1]), "the next best": Look(_COLOURS[0])}
    plot.key["the rest, dotted if diverged or stopped early"] = Look(_GREY)
    labels = [
        {"x": x, "y": y, "text": _text(_value(value)), "showarrow": False, "xanchor": "left"}
        for x, height in enumerate(heights)
        for value, y in _ticks(height)
    ]
    across = {"tickvals": [*range(len(names))], "ticktext": [*map(_text, names)], "side": "top"}
    plot.layout = {
        "xaxis": across | {"range": [-0.45, len(names) - 0.5], "showline": False},
        "yaxis": {"visible": False},
        "annotations": labels,
    }
    return plot


def _heights(values: Sequence[Any]) -> dict[Any, float]:
    """Numbers go from 0 to 1, in logarithms if they span much. Other values go below them."""
    numbers = sorted({value for value in values if is_number(value)})
    others = sorted({value for value in values if not is_number(value)}, key=str)
    wide = numbers and 0 < 20 * numbers[0] < numbers[-1]
    places = np.log(numbers) if wide else np.array(numbers, float)
    heights = (places - places[0]) / (np.ptp(places) or 1) if numbers else []
    below = np.linspace(-0.12, -0.2, len(others)) if numbers else np.linspace(0, 1, len(others))
    return dict(zip([*others, *numbers], [*below, *heights], strict=True))


def _ticks(heights: Mapping[Any, float]) -> Iterator[tuple[Any, float]]:
    last = math.inf
    for value, height in sorted(heights.items(), key=lambda item: -item[1]):
        if last - height > (0.15 if is_number(value) else 0.06):
            yield value, (last := height)


def _value(value: Any) -> str:
    return f"{value:z.3g}" if isinstance(value, float) else "none" if value is None else str(value)


def _overlay(
    metric: str,
    by: Sequence[str],
    axis: str,
    shown: Sequence[tuple[str, Series]],
    looks: Iterator[Look],
) -> Plot:
    sign = plotted_sign([one for _, one in shown])
    plot = Plot(f"By {axis}", axis, metric if sign > 0 else f"\N{MINUS SIGN}({metric})")

    def mark(x: float, mean: float, ci: Interval | None, words: str) -> _Mark:
        return x, sign * mean, ci and (sign * ci[0], sign * ci[1]), words

    for name, series in shown:
        for points in _lines(series, by, axis):
            held = {other: points[0].at(other) for other in by if other != axis}
            label, look = f"{name} {place_name(held)}".strip(), next(looks)
            reach = [point.at(axis) for point in points if point.in_fit]
            if reach and (series.fit or series.floor_fit):
                plot.meanings["Solid"] = "the fit"
                along = np.geomspace(min(reach), max(reach), 20)
                fitted = (series.fitted({**held, axis: place}) for place in along)
                plot.line(along, [y and sign * y for y in fitted], look.colour)
            elif points[1:]:
                plot.meanings["Faint"] = "joins means that have no fit"
                x, y = [p.at(axis) for p in points], [sign * p.mean for p in points]
                plot.line(x, y, look.colour, width=1, opacity=0.4)
            _controls(plot, label, [(p.at(axis), p.control) for p in points], look, sign)
            _theory(plot, series, points, axis, sign)
            for inside, symbol in ((True, look.symbol), (False, f"{look.symbol}-open")):
                own = [p for p in points if p.in_fit == inside]
                found = [
                    mark(p.at(axis), p.mean, p.ci, _said("mean", p.mean, p.ci, p.seeds))
                    for p in own
                ]
                plot.marks(label, found, look, symbol)
            slope = (
                series.floor_fit.exponent
                if series.floor_fit
                else series.fit and series.fit.exponents[axis]
            )
            words = (
                f"exponent {with_interval(slope.value, slope.ci, '+z.3f')}"
                if slope and not held
                else ""
            )
            plot.key[": ".join(filter(None, (label, words))) or "all trials"] = look
        predicted = [
            mark(
                p.at[axis],
                p.mean,
                p.ci,
                f"{place_name(p.at)}: " * (len(by) > 1) + _said("predicted", p.mean, p.ci),
            )
            for p in series.predictions
            if p.mean is not None
        ]
        plot.marks(name, predicted, Look(_GREY) if by[1:] else look, "diamond-open")
    return plot


def _lines(series: Series, by: Sequence[str], axis: str) -> list[list[ScalingPoint]]:
    lines = grouped(series.points, lambda p: tuple(p.at(other) for other in by if other != axis))
    return [lines[values] for values in sorted(lines)]


def _controls(
    plot: Plot, name: str, points: Sequence[tuple[float, float | None]], look: Look, sign: int = 1
) -> None:
    if known := [(x, y) for x, y in points if y is not None]:
        plot.meanings["Dotted"] = "the untrained control"
        plot.line(
            [x for x, _ in known],
            [sign * y for _, y in known],
            look.colour,
            [f"{name}\n{plot.x}={figure(x)}\nuntrained {figure(y)}".strip() for x, y in known],
            width=1,
            dash="dot",
            mode="lines+markers",
            marker={"symbol": "x-thin-open", "size": 7},
        )


def _theory(
    plot: Plot, series: Series, points: Sequence[ScalingPoint], axis: str, sign: int
) -> None:
    known = [
        (p.at(axis), p.theory, f"theory {figure(p.theory)}") for p in points if p.theory is not None
    ]
    rate, last = series.theory.expected(axis) if series.theory else None, points[-1]
    if not known and rate is not None:  # It gives no level, so its line starts from the last point.
        places = [p.at(axis) for p in points if p.at(axis) > 0]
        words = f"theory's exponent {rate:+z.3f}, through the last point"
        known = [(x, last.mean * (x / last.at(axis)) ** rate, words) for x in places]
    if known:
        plot.meanings["Red dashes"] = "the theory"
        x, y, words_each = zip(*known, strict=True)
        alone = (
            {} if x[1:] else {"mode": "markers", "marker": {"symbol": "line-ew-open", "size": 18}}
        )
        plot.line(x, [sign * one for one in y], _THEORY, words_each, dash="dash", **alone)


def _optima(axis: str, shown: Sequence[tuple[str, Series]]) -> Plot:
    laws = [
        (name, one.optimum, look)
        for (name, one), look in zip(shown, _looks(), strict=False)
        if one.optimum
    ]
    plot = Plot(f"The optimum by {axis}", axis, f"best {laws[0][1].parameter}" if laws else "")
    for name, law, look in laws:
        found = [
            (
                p.at[axis],
                p.value,
                p.ci,
                f"{place_name(p.at)}: " * (len(p.at) > 1) + _said("optimum", p.value, p.ci),
            )
            for p in law.points
            if p.value
        ]
        plot.marks(name, found, look)
        if found and law.prefactor and [*law.exponents] == [axis]:
            x = np.array([found[0][0], found[-1][0]])
            plot.line(x, law.prefactor * x ** law.exponents[axis].value, look.colour)
        plot.key |= {name or "all trials": look} if found else {}
    return plot


def _said(what: str, value: float, ci: Interval | None, seeds: int = 0) -> str:
    return f"{what} {with_interval(value, ci)}" + (f"\nseeds: {seeds}" if seeds else "")


def _looks() -> Iterator[Look]:
    """Colours that colour-blind readers can tell apart, on a light ground or a dark one."""
    return map(Look, itertools.cycle(_COLOURS), itertools.cycle(_SYMBOLS))


def _text(words: str) -> str:
    """Plotly reads some HTML in any text, links included."""
    return html.escape(printable(words), quote=False).replace("\n", "<br>")
