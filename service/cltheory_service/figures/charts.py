"""A trial's analysers' own figures, after training and before."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from cltheory_core.charts import Chart
from cltheory_service.figures import canvas
from cltheory_service.figures.canvas import Format, Style

_STYLES: dict[str, Style] = {
    "points": {"marker": "o", "markersize": 2.5, "linestyle": "none"},
    "line": {"linewidth": 1.3},
    "histogram": {"drawstyle": "steps-mid", "linewidth": 1.1},
}
_GROUND, _WATER = "#d9cdb8", "#cfe3f5"
_EXPECTED: Style = {"color": canvas.THEORY, "linestyle": "--", "linewidth": 1, "zorder": 1.9}


def draw(charts: Sequence[Chart], step: int, file_format: Format, *, alone: bool = False) -> bytes:
    """Those at this step, each over its control. `alone`: nothing was trained."""
    by_title = defaultdict(list)
    for chart in sorted(charts, key=lambda chart: chart.step):
        if chart.step in (0, step):
            by_title[chart.title].append(chart)
    panels: list[canvas.Panel] = []
    for versions in by_title.values():
        if versions[-1].picture:
            panels += [functools.partial(_picture, chart, alone) for chart in versions]
        elif versions[-1].of_data:
            panels.append(functools.partial(_panel, versions[-1:], True))
        else:
            panels.append(functools.partial(_panel, versions, alone))
    return canvas.render(panels, file_format, columns=3)


def _picture(chart: Chart, alone: bool, axes: Axes) -> None:
    if (picture := chart.picture) is None:
        return
    pixels = np.frombuffer(picture.content, np.uint8).reshape(picture.shape) / 255
    axes.grid(False)
    if chart.x:
        mesh = axes.pcolormesh(chart.x, chart.y, pixels[..., 0], vmin=0, vmax=1, rasterized=True)
        axes.figure.colorbar(mesh, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label="of the greatest")
        axes.set(xlabel=chart.x_label, ylabel=chart.y_label, aspect="equal")
    else:
        axes.imshow(pixels, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set_axis_off()
    axes.set_title(chart.title + ("" if alone else ": trained" if chart.step else ": untrained"))


def _panel(versions: Sequence[Chart], alone: bool, axes: Axes) -> None:
    for chart in versions:
        label = "measured" if alone else "trained" if chart.step else "untrained"
        colour = canvas.TRAINED if alone or chart.step else canvas.UNTRAINED
        axes.plot(chart.x, chart.y, color=colour, label=label, **_STYLES[chart.style])
        if chart.style == "histogram":
            axes.fill_between(chart.x, chart.y, step="mid", color=colour, alpha=0.2, linewidth=0)
    # Each has the expected curve at its own x. The trained one's wins where they overlap.
    last = versions[-1]
    expected = sorted(
        (x, y)
        for chart in versions
        for x, y in zip(chart.x, chart.expected or (), strict=False)
        if chart is last or not last.x[0] <= x <= last.x[-1]
    )
    if expected:
        axes.plot(*zip(*expected, strict=True), label=last.expected_label, **_EXPECTED)
    if last.floor and last.expected:
        fill: Style = {"step": "mid", "linewidth": 0, "zorder": 1}
        axes.fill_between(last.x, last.floor, color=_GROUND, label="cost", **fill)
        axes.fill_between(last.x, last.floor, last.expected, color=_WATER, **fill)
    if last.logarithmic:
        axes.loglog()
        for axis in (axes.xaxis, axes.yaxis):  # The default labels are mathtext, which is off.
            low, high = axis.get_view_interval()
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())
    elif all(x == round(x) for x in last.x):  # Ranks.
        axes.locator_params("x", integer=True)
    caption = f"\n\n{canvas.heading(last.caption)}" if last.caption else ""
    axes.set(xlabel=last.x_label + caption, ylabel=last.y_label, title=last.title)
    axes.legend(**canvas.KEY)
