"""Metrics over the steps of training."""

import functools
from collections.abc import Mapping
from typing import TypeAlias

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from cltheory_service.figures import canvas
from cltheory_service.figures.canvas import Format, Style

Curves: TypeAlias = Mapping[tuple[int, int], Mapping[int, float]]
"""For each d and N, the values by step."""

_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (1, 3)))
_MOST_IN_KEY = 12


def draw(curves: Mapping[str, Curves], file_format: Format) -> bytes:
    """A panel for each metric. Colour tells d, and dashes tell N, unless only N varies."""
    cells = {cell for one in curves.values() for cell in one}
    ds, ns = (sorted(set(values)) for values in zip(*cells, strict=True))
    by_d: dict[int, Style] = {d: {} for d in ds}
    by_n: dict[int, Style] = {n: {"linestyle": _DASHES[i % 6]} for i, n in enumerate(ns)}
    coloured = by_d if len(ds) > 1 else by_n
    for value, colour in zip(coloured, canvas.shades(len(coloured)), strict=True):
        coloured[value] = {"color": colour}
    key = {f"d={d}": style for d, style in by_d.items()} if len(ds) > 1 else {}
    key |= {f"N={n}": style for n, style in by_n.items()} if len(ns) > 1 else {}

    def panel(metric: str, axes: Axes) -> None:
        for (d, n), curve in curves[metric].items():
            marker = "." if len(curve) < 8 else ""
            axes.plot(
                [*curve], [*curve.values()], linewidth=1.1, marker=marker, **by_d[d], **by_n[n]
            )
        axes.set(xlabel="step", title=metric)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))

    panels = [functools.partial(panel, metric) for metric in curves]
    return canvas.render(
        panels, file_format, key=key if len(key) <= _MOST_IN_KEY else None, columns=3
    )
