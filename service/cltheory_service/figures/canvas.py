"""A grid of panels in the one style, and its bytes."""

import io
import itertools
import math
import textwrap
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from cltheory_core.problems import shortened
from cltheory_service.results.labels import printable
from cltheory_service.scaling.rows import with_interval
from cltheory_service.scaling.schemas import Comparison, Estimate, Interval, Scaling
from cltheory_service.scaling.wording import footnotes

Format: TypeAlias = Literal["png", "svg", "pdf"]
Panel: TypeAlias = Callable[[Axes], None]
Style: TypeAlias = dict[str, Any]

TRAINED, UNTRAINED, THEORY = "#1f5fa8", "#7d8590", "#c9303e"
KEY: Style = {"fontsize": 7.5, "frameon": False, "handletextpad": 0.3, "borderpad": 0}
SIDE_KEY: Style = KEY | {"loc": "upper left", "bbox_to_anchor": (0.98, 1), "handlelength": 1.4}
MEASURED: Style = {"marker": "o", "markersize": 4, "linestyle": "none"}
UNFITTED: Style = MEASURED | {"markerfacecolor": "white", "zorder": 4}
_MARKERS = "os^vPX*<>"
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#000000")
LOOKS: list[Style] = [{"color": c, "marker": m} for c, m in zip(_COLOURS, "o^vPXs", strict=True)]
"""Okabe and Ito's colours for colour-blind readers, but for red, which is the theory's."""

MINUS = "\N{MINUS SIGN}"
MAX_PANELS = 32
_COLUMN, _TEXT = 3.3, 6.8  # A paper's widths, in inches.
_UNNAMED = ("_child", "_nolegend_")
_AXIS_LETTERS = 42  # So many fit along an axis.
_STYLE: Any = {
    "text.parse_math": False,  # A dollar sign in a user's text is a dollar sign.
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.2,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "svg.hashsalt": "cltheory",
}
_PAPER: Any = {
    "pdf.fonttype": 42,  # TrueType. Publishers refuse the default, Type 3.
    "font.size": 8,
    "axes.titlesize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
}
_drawing = threading.Lock()  # matplotlib's settings and font cache belong to the whole process.


def render(
    panels: Sequence[Panel],
    file_format: Format,
    *,
    key: dict[str, Style] | None = None,
    title: str | None = None,
    notes: Sequence[str] = (),
    unprinted: Sequence[str] = (),
    columns: int = 4,
    most: int = MAX_PANELS,
) -> bytes:
    """The same panels give the same bytes. A PDF is for a paper, and keeps `unprinted` inside."""
    shown, lines = panels[:most], [printable(title)] if title else []
    if len(shown) < len(panels):
        lines.append(f"The first {len(shown)} of {len(panels)} panels: filter to see the rest")
    paper = file_format == "pdf"
    columns = min(columns, len(shown), 2 if paper else columns) or 1
    rows = math.ceil(len(shown) / columns) or 1
    size = max(5.2, 3.9 * columns), (3 if columns > 1 else 3.6) * rows + (0.4 if key else 0)
    metadata: dict[str, str | None] = {"Date": None}
    if paper:
        size = _TEXT if columns > 1 else _COLUMN, 2.3 * rows + 0.3
        about = {"Title": title or "", "Subject": "\n".join(unprinted)}
        metadata = {"CreationDate": None, **{k: printable(v) for k, v in about.items() if v}}
    small_print = [
        line for note in notes for line in textwrap.wrap(printable(note), int(18 * size[0]))
    ]
    below = 0.125 * len(small_print) + 0.001
    with _drawing, matplotlib.style.context(["default", _STYLE, _PAPER if paper else {}]):
        layout = ConstrainedLayoutEngine(hspace=0.07, wspace=0.05)
        whole = Figure(figsize=(size[0], size[1] + below), layout=layout)
        figure, foot = whole.subfigures(2, height_ratios=(size[1], below), hspace=0, squeeze=False)[
            :, 0
        ]
        foot.text(0.01, 0.97, "\n".join(small_print), va="top", fontsize=7, color="0.3")
        for index, panel in enumerate(shown, start=1):
            panel(figure.add_subplot(rows, columns, index))
        if not shown:
            figure.text(0.5, 0.5, "No finished trial has anything to show", ha="center")
        elif key:
            handles = [Line2D([], [], label=n, **{"color": "0.25", **s}) for n, s in key.items()]
            place: Style = {"loc": "outside lower center", "ncols": 3 * columns - paper}
            figure.legend(handles=handles, frameon=False, fontsize=8 - paper, **place)
        if lines:
            figure.suptitle(heading(*lines, width=int(11 * size[0]), most=400))
        whole.set_figheight(size[1] + below + rows * _keys_height(figure.axes))
        content = io.BytesIO()
        whole.savefig(content, format=file_format, dpi=150, metadata=metadata)
    return content.getvalue()


def _keys_height(panels: Iterable[Axes]) -> float:
    """In inches. A long key above a panel makes the figure taller, and not the panel flatter."""
    keys = [key for axes in panels if (key := axes.get_legend()) and key.get_gid() == "top"]
    lines = [sum(1 + text.get_text().count("\n") for text in key.get_texts()) for key in keys]
    return 0.14 * max(max(lines, default=0) - 2, 0)


def notes(
    answer: Scaling | Comparison, shown: Sequence[tuple[str, Any]] | None, file_format: Format
) -> tuple[list[str], list[str]]:
    """Those to print, and those to keep inside the file. A PDF prints only a collapse."""
    if file_format != "pdf":
        return footnotes(answer, shown), []
    if isinstance(answer, Comparison):
        sides = [side for one in answer.series for side in (one.own, one.baseline)]
    else:
        sides = answer.series
    collapses = dict.fromkeys(f"Warning: {one.collapse}." for one in sides if one.collapse)
    return [*collapses], footnotes(answer)


def heading(*lines: str, width: int = 46, most: int = 160) -> str:
    return "\n".join(textwrap.fill(shortened(line, most), width) for line in lines if line)


def upright(label: str) -> str:
    return heading(label, width=30, most=90)


def slope(estimate: Estimate) -> str:
    return with_interval(estimate.value, estimate.ci, "z.3f").replace("-", MINUS)


def tidy(values: Mapping[str, float]) -> dict[str, float]:
    """For a label: whole numbers without their point, and others to six digits."""
    return {name: int(v) if v % 1 == 0 else float(f"{v:g}") for name, v in values.items()}


def estimates(
    axes: Axes, found: Sequence[tuple[float, float, Interval | None]], **style: Any
) -> None:
    """Marks with their intervals, each from its x, its y and the interval of its y."""
    x, y = np.array([one[:2] for one in found]).reshape(-1, 2).T
    axes.plot(x, y, **MEASURED | style)
    if found:
        errors = abs(np.sort([ci or (value, value) for _, value, ci in found]).T - y)
        axes.errorbar(x, y, errors, fmt="none", capsize=2, linewidth=0.8, color=style["color"])


def frame(axes: Axes, places: Iterable[float], low: float, high: float, *, log: bool) -> None:
    """Ticks at as many of the places as have room, and a y axis from low to high."""
    ticks = sorted({*places})
    axes.set(xscale="log" if ticks[0] > 0 else "linear", yscale="log" if log else "linear")
    axes.ignore_existing_data_limits = True
    axes.update_datalim([(ticks[0], low), (ticks[-1], high)])
    axes.autoscale_view()
    x = np.log(ticks) if ticks[0] > 0 else np.array(ticks)
    kept, free = {}, -math.inf
    for tick, letters in zip(ticks, _AXIS_LETTERS * (x - x[0]) / (np.ptp(x) or 1), strict=True):
        if letters - len(label := _tick(tick)) / 2 >= free:
            kept[tick], free = label, letters + len(label) / 2 + 1
    axes.set_xticks([*kept], [*kept.values()])
    axes.xaxis.set_minor_locator(NullLocator())
    if log:
        low, high = axes.get_ylim()
        decades = LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
        axes.yaxis.set_major_locator(MaxNLocator(5) if high < 6 * low else decades)
        axes.yaxis.set_minor_locator(NullLocator())
    # The default puts a power of ten above the axis, where the key is.
    zero = 0 if log else 1e-9 * (high - low)
    axes.yaxis.set_major_formatter(lambda value, _: _tick(value if abs(value) > zero else 0))


def _tick(value: float) -> str:
    digits, _, power = f"{value:g}".partition("e")
    return (f"{digits}e{int(power)}" if power else digits).replace("-", MINUS)


def top_key(axes: Axes, title: str = "") -> None:
    handles, labels = _labelled(axes)
    inches = axes.get_position().width * axes.figure.bbox.width / axes.figure.dpi
    labels = [heading(label, width=max(50, int(19 * inches))) for label in labels]
    place: Style = {"loc": "lower left", "bbox_to_anchor": (0, 1), "alignment": "left"}
    style: Style = KEY | place | {"fontsize": 7, "handlelength": 1, "labelspacing": 0.3}
    axes.legend(handles, labels, title=heading(title) or None, **style).set_gid("top")


def side_key(axes: Axes) -> None:
    axes.legend(*_labelled(axes), **SIDE_KEY)


def _labelled(axes: Axes) -> tuple[list[Line2D], list[str]]:
    """Left to itself, matplotlib omits a user's name that starts with an underscore."""
    lines = [line for line in axes.lines if not str(line.get_label()).startswith(_UNNAMED)]
    return lines, [str(line.get_label()) for line in lines]


def ordered_looks(count: int) -> list[Style]:
    markers = itertools.cycle(_MARKERS)
    return [{"color": colour, "marker": next(markers)} for colour in shades(count)]


def shades(count: int) -> list[Any]:
    """Ordered colours."""
    return (
        [TRAINED]
        if count == 1
        else [*matplotlib.colormaps["viridis"](np.linspace(0.1, 0.8, count))]
    )
