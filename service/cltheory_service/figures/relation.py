"""One metric against another."""

import functools

from matplotlib.axes import Axes

from cltheory_service.figures import canvas
from cltheory_service.figures.canvas import Format, Style
from cltheory_service.records import grouped
from cltheory_service.results.labels import describe, distinguishing, named
from cltheory_service.scaling.schemas import Relation, RelationSeries

_TRAINED: Style = {"marker": "o", "markersize": 4, "linestyle": "none"}
_CONTROL: Style = {"marker": "x", "markersize": 5, "linestyle": "none", "color": canvas.UNTRAINED}
_MOST_NAMED = 10


def draw(answer: Relation, file_format: Format, title: str | None = None) -> bytes:
    panels = [
        functools.partial(_panel, answer, s, name) for name, s in named(answer.series) if s.points
    ]
    key = {"trained, 95% intervals": _TRAINED, "untrained control": _CONTROL}
    return canvas.render(panels, file_format, key=key, title=title, columns=2)


def _panel(answer: Relation, series: RelationSeries, name: str, axes: Axes) -> None:
    """Each configuration has its own colour if they are few, and else that of one parameter."""
    names = distinguishing([point.config for point in series.points])
    names = names if len(series.points) <= _MOST_NAMED else names[:1]
    kinds = grouped(series.points, lambda point: describe(point.config, names))
    for index, (kind, points) in enumerate(kinds.items()):
        colour = f"C{index}" if len(kinds) <= _MOST_NAMED else canvas.TRAINED
        x, y = [p.x for p in points], [p.y for p in points]
        across = [p.x_ci[1] - p.x if p.x_ci else 0 for p in points]
        up = [p.y_ci[1] - p.y if p.y_ci else 0 for p in points]
        axes.errorbar(x, y, up, across, fmt="none", linewidth=0.7, color=colour, alpha=0.6)
        axes.plot(x, y, label=kind, color=colour, **_TRAINED)
    for point in series.points:
        if point.control_x is not None and point.control_y is not None:
            axes.plot(point.control_x, point.control_y, **_CONTROL)
    found = series.correlation
    caption = f"Spearman {found.spearman:z.2f}, p = {found.p_value:.2g}" if found else ""
    axes.set(xlabel=answer.against, ylabel=answer.metric, title=canvas.heading(name, caption))
    if 1 < len(kinds) <= _MOST_NAMED:
        axes.legend(**canvas.SIDE_KEY)
