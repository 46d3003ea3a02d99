"""One metric against another."""

import functools

import numpy as np
from matplotlib.axes import Axes

from cltheory_service.collecting import grouped
from cltheory_service.figures import canvas
from cltheory_service.figures.canvas import Format, Style
from cltheory_service.results.labels import describe, distinguishing, named, printable
from cltheory_service.scaling.schemas import Relation, RelationSeries
from cltheory_service.scaling.wording import footnotes

_TRAINED: Style = {"marker": "o", "markersize": 4, "linestyle": "none"}
_CONTROL: Style = {"marker": "x", "markersize": 5, "linestyle": "none", "color": canvas.UNTRAINED}
_MOST_NAMED = 10


def draw(
    answer: Relation, file_format: Format, title: str | None = None, *, small_print: bool = True
) -> bytes:
    shown = [(name, one) for name, one in named(answer.series, answer.swept) if one.points]
    panels = [functools.partial(_panel, answer, series, name) for name, series in shown]
    notes = footnotes(answer, shown[: canvas.MAX_PANELS]) if small_print else []
    key = {"trained, 95% intervals": _TRAINED, "untrained control": _CONTROL}
    return canvas.render(panels, file_format, key=key, title=title, notes=notes, columns=2)


def _panel(answer: Relation, series: RelationSeries, name: str, axes: Axes) -> None:
    """Each configuration has its own colour if they are few, and else that of one parameter."""
    names = distinguishing([point.config for point in series.points], answer.swept)
    names = names if len(series.points) <= _MOST_NAMED else names[:1]
    kinds = grouped(series.points, lambda point: describe(point.config, names))
    for index, (kind, points) in enumerate(kinds.items()):
        colour = f"C{index}" if len(kinds) <= _MOST_NAMED else canvas.TRAINED
        x, y = [p.x for p in points], [p.y for p in points]
        across = np.abs([np.subtract(p.x_ci or (p.x, p.x), p.x) for p in points]).T
        up = np.abs([np.subtract(p.y_ci or (p.y, p.y), p.y) for p in points]).T
        axes.errorbar(x, y, up, across, fmt="none", linewidth=0.7, color=colour, alpha=0.6)
        axes.plot(x, y, label=printable(kind), color=colour, **_TRAINED)
    for point in series.points:
        if point.control_x is not None and point.control_y is not None:
            axes.plot(point.control_x, point.control_y, **_CONTROL)
    for p in (point for one in answer.series for point in one.points):  # All panels share axes.
        ends = zip(p.x_ci or (p.x, p.x), p.y_ci or (p.y, p.y), strict=True)
        axes.update_datalim(np.array([*ends, (p.control_x, p.control_y)], dtype=float))
    axes.autoscale_view()
    found = series.correlation
    caption = f"Spearman {found.spearman:z.2f}, p = {found.p_value:.2g}" if found else ""
    title = canvas.heading(printable(name), caption)
    axes.set(xlabel=printable(answer.against), ylabel=printable(answer.metric), title=title)
    if 1 < len(kinds) <= _MOST_NAMED:
        axes.legend(**canvas.SIDE_KEY)
