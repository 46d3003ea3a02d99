"""A scaling or a comparison, with its intervals, fits, controls and theory."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cltheory_api.pages.plots.canvas import (
    GREY,
    MOST_LINES,
    THEORY,
    Look,
    Mark,
    Plot,
    each_look,
)
from cltheory_service.collecting import grouped, spread
from cltheory_service.results.labels import (
    distinguishing,
    named,
)
from cltheory_service.scaling.rows import figure, place_name, plotted_sign, with_interval
from cltheory_service.scaling.schemas import Comparison, Interval, Scaling, ScalingPoint, Series
from cltheory_service.scaling.wording import Wording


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
    shown = spread(every, max(1, MOST_LINES // max(lines, default=1)))
    found = [_overlay(answer.metric, answer.by, axis, shown, each_look()) for axis in answer.by]
    found += [_optima(axis, shown) for axis in answer.by]
    return Figure([plot for plot in found if plot.traces], len(every) - len(shown))


def comparison(answer: Comparison, words: Wording) -> Figure:
    """The series over their baselines, and their paired differences from those."""
    every = [one for one in answer.series if one.own.points or one.baseline.points]
    shown, axis = spread(every, MOST_LINES // 2), answer.by
    baselines = {one.baseline.model_dump_json(): one for one in shown}.values()
    settings = [one.fixed for one in shown]
    settings += [one.baseline.fixed | {answer.between: answer.baseline} for one in baselines]
    telling = distinguishing(settings, [answer.between, *answer.swept])
    names = [words.setting(one, dict.fromkeys([answer.between, *telling])) for one in settings]
    series = [*(one.own for one in shown), *(one.baseline for one in baselines)]
    labels = [*names[: len(shown)], *(f"{name} (baseline)" for name in names[len(shown) :])]
    means = _overlay(answer.metric, [axis], axis, [*zip(labels, series, strict=True)], each_look())
    gaps = Plot("Paired difference from the baseline", axis, "difference", log_y=False)
    for name, one, look in zip(names, shown, each_look(), strict=False):
        found: list[Mark] = [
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
        gaps.line((min(gaps.places), max(gaps.places)), (0, 0), GREY, width=1)
    return Figure([plot for plot in (means, gaps) if plot.places], len(every) - len(shown))


def _overlay(
    metric: str,
    by: Sequence[str],
    axis: str,
    shown: Sequence[tuple[str, Series]],
    looks: Iterator[Look],
) -> Plot:
    sign = plotted_sign([one for _, one in shown])
    plot = Plot(f"By {axis}", axis, metric if sign > 0 else f"\N{MINUS SIGN}({metric})")

    def mark(x: float, mean: float, ci: Interval | None, words: str) -> Mark:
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
        plot.marks(name, predicted, Look(GREY) if by[1:] else look, "diamond-open")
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
        plot.line(x, [sign * one for one in y], THEORY, words_each, dash="dash", **alone)


def _optima(axis: str, shown: Sequence[tuple[str, Series]]) -> Plot:
    laws = [
        (name, one.optimum, look)
        for (name, one), look in zip(shown, each_look(), strict=False)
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
