"""A scaling answer in two axes as a map of its means."""

import functools
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from cltheory_service.figures import canvas
from cltheory_service.figures.canvas import Format, Panel
from cltheory_service.scaling.schemas import Scaling, Series
from cltheory_service.scaling.wording import AS_TYPED, Wording

_MOST_LABELLED = 7


def draw(
    answer: Scaling, file_format: Format, title: str | None = None, words: Wording = AS_TYPED
) -> bytes:
    shown = words.named(answer.series, answer.swept)
    notes, unprinted = canvas.notes(answer, shown[: canvas.MAX_PANELS], file_format)
    drawn = panels(answer, shown, words)
    return canvas.render(drawn, file_format, title=title, notes=notes, unprinted=unprinted)


def panels(
    answer: Scaling, shown: Sequence[tuple[str, Series]], words: Wording = AS_TYPED
) -> list[Panel]:
    """A colour means the same in each."""
    possible = [(name, one) for name, one in shown if len(answer.by) == 2 and one.points]
    return [functools.partial(_panel, answer, words, series, name) for name, series in possible]


def _panel(answer: Scaling, words: Wording, series: Series, name: str, axes: Axes) -> None:
    down, across = answer.by
    rows, columns = (sorted({point.at(axis) for point in series.points}) for axis in answer.by)
    means = np.full((len(rows), len(columns)), np.nan)
    for point in series.points:
        means[rows.index(point.at(down)), columns.index(point.at(across))] = point.mean
    every = [point.mean for one in answer.series for point in one.points]
    mesh = axes.pcolormesh(
        means, vmin=min(every), vmax=max(every), cmap="Blues", edgecolors="white", linewidth=1
    )
    if max(means.shape) <= _MOST_LABELLED:
        for (row, column), mean in np.ndenumerate(means):
            colour = "white" if np.asarray(mesh.norm(mean)) > 0.55 else "black"
            text = "" if np.isnan(mean) else f"{mean:.3g}"
            size = (8 if len(columns) < 6 else 6) - words.paper
            axes.text(
                column + 0.5, row + 0.5, text, ha="center", va="center", color=colour, size=size
            )
    else:
        axes.figure.colorbar(mesh, ax=axes)
    for axis, values in ((axes.xaxis, columns), (axes.yaxis, rows)):
        stride = -(-len(values) // _MOST_LABELLED)
        axis.set_ticks(
            np.arange(0, len(values), stride) + 0.5, [f"{v:g}" for v in values[::stride]]
        )
    axes.set(
        xlabel=canvas.heading(words.axis(across, series.fixed)),
        ylabel=canvas.upright(words.axis(down, series.fixed)),
        title=canvas.heading(name, f"mean {words.name(answer.metric)}"),
    )
    axes.tick_params(length=0)
    axes.grid(visible=False)
    axes.spines[:].set_visible(False)
