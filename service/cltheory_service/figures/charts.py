"""A trial's analysers' own figures, after training and before."""

import functools
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from cltheory_core.charts import Chart
from cltheory_service.collecting import grouped
from cltheory_service.figures import canvas
from cltheory_service.figures.canvas import Format, Style

_STYLES: dict[str, Style] = {
    "points": {"marker": "o", "markersize": 2.5, "linestyle": "none"},
    "line": {"linewidth": 1.3},
    "marked": {"linewidth": 1.3, "marker": "o", "markersize": 3.5},
    "histogram": {"drawstyle": "steps-mid", "linewidth": 1.1},
}
_MOST_PANELS = 90  # A trial has no filter that would show the rest.
_GROUND, _WATER = "#d9cdb8", "#cfe3f5"
_EXPECTED: Style = {"color": canvas.THEORY, "linestyle": "--", "linewidth": 1, "zorder": 1.9}


def draw(charts: Sequence[Chart], step: int, file_format: Format, *, alone: bool = False) -> bytes:
    """Those at this step, each over its control. `alone`: nothing was trained."""
    ordered = sorted((c for c in charts if c.step in (0, step)), key=lambda chart: chart.step)
    panels: list[canvas.Panel] = []
    for versions in grouped(ordered, lambda chart: chart.title).values():
        if versions[-1].style in ("picture", "scatter"):  # A control cannot lie under these.
            own = _picture if versions[-1].picture else _scatter
            shown = versions[-1:] if versions[-1].of_data else versions
            panels += [functools.partial(own, chart, alone or chart.of_data) for chart in shown]
        elif versions[-1].of_data:
            panels.append(functools.partial(_panel, versions[-1:], True))
        else:
            panels.append(functools.partial(_panel, versions, alone))
    return canvas.render(panels, file_format, columns=3, most=_MOST_PANELS)


def _picture(chart: Chart, alone: bool, axes: Axes) -> None:
    if (picture := chart.picture) is None:
        return
    pixels = np.frombuffer(picture.content, np.uint8).reshape(picture.shape) / 255
    axes.grid(False)
    if chart.x:
        peak, unit = chart.peak or 1, "density" if chart.peak else "of the greatest"
        values = peak * pixels[..., 0]
        mesh = axes.pcolormesh(chart.x, chart.y, values, vmin=0, vmax=peak, rasterized=True)
        axes.figure.colorbar(mesh, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label=unit)
        axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
        if 1 / 3 < np.ptp(chart.x) / np.ptp(chart.y) < 3 or not chart.peak:
            axes.set_aspect("equal")  # Else they are two features in unlike units.
    else:
        axes.imshow(pixels, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set_axis_off()
    axes.set_title(_title(chart, alone))


def _scatter(chart: Chart, alone: bool, axes: Axes) -> None:
    x, y = np.array(chart.x), np.array(chart.y)
    classes = np.array(chart.classes or [0] * len(x))
    present = np.unique(classes)
    colours = matplotlib.colormaps["tab10" if len(present) <= 10 else "tab20"]
    for index, label in enumerate(present):
        own, colour = classes == label, colours(index % colours.N)
        axes.scatter(x[own], y[own], s=7, color=colour, linewidths=0, label=str(label))
    if 1 < len(present) <= colours.N:
        axes.legend(**canvas.SIDE_KEY, title="class", title_fontsize=7.5, markerscale=1.8)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label, title=_title(chart, alone))
    axes.set_aspect("equal", adjustable="datalim")


def _title(chart: Chart, alone: bool) -> str:
    return chart.title + ("" if alone else ": trained" if chart.step else ": untrained")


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
