"""Series over their baseline, and beside them their paired differences from it."""

import functools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from matplotlib.axes import Axes

from cltheory_service.collecting import grouped
from cltheory_service.figures import canvas, scaling
from cltheory_service.figures.canvas import Format, Panel, Style
from cltheory_service.results.labels import distinguishing
from cltheory_service.scaling.schemas import Comparison, ComparisonSeries, Scaling
from cltheory_service.scaling.wording import AS_TYPED, Wording

_Named: TypeAlias = Sequence[tuple[str, ComparisonSeries]]
_BAR: Style = {"linewidth": 5, "alpha": 0.45, "solid_capstyle": "butt"}
_CROSSING: Style = _BAR | {"marker": "|", "markersize": 9}
_BASELINE, _LOOKS = canvas.LOOKS[-1], canvas.LOOKS[:-1]


def draw(
    answer: Comparison,
    file_format: Format,
    title: str | None = None,
    words: Wording = AS_TYPED,
    *,
    small_print: bool = True,
) -> bytes:
    """Two panels for each baseline, or for each five of its series."""
    shown = [one for one in answer.series if one.own.points or one.baseline.points]
    sides = [side for one in shown for side in (one.own, one.baseline)]
    whole = Scaling(
        metric=answer.metric, by=[answer.by], best_over=answer.best_over, series=sides, notes=[]
    )
    naming = distinguishing([one.fixed for one in shown], answer.swept)
    groups = grouped(shown, lambda one: one.baseline.model_dump_json()).values()
    panels: list[Panel] = []
    for group in groups:
        telling = [answer.between, *distinguishing([one.fixed for one in group], answer.swept)]
        heading = words.setting(group[0].fixed, [n for n in naming if n not in telling])
        named = [(words.setting(one.fixed, dict.fromkeys(telling)), one) for one in group]
        for start in range(0, len(named), len(_LOOKS)):
            part = named[start : start + len(_LOOKS)]
            panels.append(functools.partial(_means, answer, whole, words, heading, part))
            panels.append(functools.partial(_differences, answer, words, heading, part))
    key = scaling.key(sides, optima=False)
    key |= {"crossing, 95% interval": _CROSSING} if any(one.crossings for one in shown) else {}
    notes, unprinted = canvas.notes(answer, None, file_format) if small_print else ([], [])
    return canvas.render(
        panels, file_format, key=key, title=title, notes=notes, unprinted=unprinted, columns=2
    )


def _means(
    answer: Comparison, whole: Scaling, words: Wording, heading: str, shown: _Named, axes: Axes
) -> None:
    baseline = words.baseline(answer)
    sides = [*((name, one.own) for name, one in shown), (baseline, shown[0][1].baseline)]
    scaling.overlay(whole, words, sides, axes, [*_LOOKS[: len(shown)], _BASELINE], heading)


def _differences(
    answer: Comparison, words: Wording, heading: str, shown: _Named, axes: Axes
) -> None:
    axes.axhline(0, color="black", linewidth=0.8)
    for (name, series), look in zip(shown, _LOOKS, strict=False):
        places, colour = [point.at(answer.by) for point in series.points], look["color"]
        found = [(point.at(answer.by), point.difference, point.ci) for point in series.points]
        if gap := series.exponent_difference:
            name += f": slopes differ by {canvas.slope(gap)}"
        canvas.estimates(axes, found, **look, label=name)
        axes.plot(places, [point.difference for point in series.points], color=colour, lw=0.5)
        controls = np.array([point.control for point in series.points], float)
        axes.plot(places, controls, color=colour, **scaling.CONTROL)
        for crossing in series.crossings:
            ends = crossing.ci or (crossing.value, crossing.value)
            axes.plot(ends, (0, 0), color=colour, **_BAR)
            axes.plot(crossing.value, 0, color=colour, marker="|", markersize=12)
            place: Style = {"xytext": (0, 8), "textcoords": "offset points", "ha": "center"}
            text = f"{float(f'{crossing.value:.3g}'):g}"
            axes.annotate(text, (crossing.value, 0), fontsize=7, **place)
    points = [point for one in answer.series for point in one.points]
    values = [0, *(v for p in points for v in (p.difference, p.control or 0, *(p.ci or ())))]
    sides = [side for one in answer.series for side in (one.own, one.baseline)]
    ticks = [point.at(answer.by) for side in sides for point in side.points]
    canvas.frame(axes, ticks, min(values), max(values), log=False)
    axes.set(
        xlabel=canvas.heading(words.axis(answer.by, shown[0][1].fixed)),
        ylabel=f"difference from\n{canvas.upright(words.baseline(answer))}",
    )
    canvas.top_key(axes, heading)
