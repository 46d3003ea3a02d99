"""A grid of panels in the one style, and its bytes."""

import io
import math
import textwrap
import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from cltheory_service.results.labels import describe, distinguishing, gather, printable
from cltheory_service.scaling.schemas import Relation, Scaling

Format: TypeAlias = Literal["png", "svg"]
Panel: TypeAlias = Callable[[Axes], None]
Style: TypeAlias = dict[str, Any]

TRAINED, UNTRAINED, THEORY = "#1f5fa8", "#7d8590", "#c9303e"
KEY: Style = {"fontsize": 7.5, "frameon": False, "handletextpad": 0.3, "borderpad": 0}
SIDE_KEY: Style = KEY | {"loc": "upper left", "bbox_to_anchor": (0.98, 1), "handlelength": 1.4}

MAX_PANELS = 32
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
_drawing = threading.Lock()  # matplotlib's settings and font cache belong to the whole process.


def render(
    panels: Sequence[Panel],
    file_format: Format,
    *,
    key: dict[str, Style] | None = None,
    title: str | None = None,
    notes: Sequence[str] = (),
    columns: int = 4,
    most: int = MAX_PANELS,
) -> bytes:
    """The same panels give the same bytes."""
    shown, lines = panels[:most], [printable(title)] if title else []
    if len(shown) < len(panels):
        lines.append(f"The first {len(shown)} of {len(panels)} panels: filter to see the rest")
    columns = min(columns, len(shown)) or 1
    rows = math.ceil(len(shown) / columns) or 1
    size = max(5.2, 3.9 * columns), (3 if columns > 1 else 3.6) * rows + (0.4 if key else 0)
    small_print = [
        line for note in notes for line in textwrap.wrap(printable(note), int(18 * size[0]))
    ]
    below = 0.125 * len(small_print) + 0.001
    with _drawing, matplotlib.rc_context(_STYLE):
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
            place: Style = {"loc": "outside lower center", "ncols": 3 * columns}
            figure.legend(handles=handles, frameon=False, fontsize=8, **place)
        if lines:
            figure.suptitle("\n".join(textwrap.fill(line, int(11 * size[0])) for line in lines))
        content = io.BytesIO()
        whole.savefig(content, format=file_format, dpi=150, metadata={"Date": None})
    return content.getvalue()


def footnotes(answer: Scaling | Relation, shown: Sequence[tuple[str, Any]]) -> list[str]:
    """All that its series' names leave out of how they differ, and the notes on those shown."""
    settings = [series.fixed for series in answer.series]
    naming = distinguishing(settings, answer.swept)
    names = dict.fromkeys(name for one in settings for name in one if name not in naming)
    others = [n for n in names if len({repr(one[n]) for one in settings if n in one}) > 1]
    differences = ((name, describe(series.fixed, others)) for name, series in shown)
    notes = gather((name, series.notes) for name, series in shown)
    return [
        *(f"{name} also has {words}." for name, words in differences if words),
        *(f"Note{' on ' * bool(names)}{'; '.join(names)}: {n}." for n, names in notes.items()),
        *(f"Note: {note}." for note in answer.notes),
    ]


def heading(*lines: str, width: int = 46) -> str:
    return "\n".join(textwrap.fill(line, width) for line in lines if line)


def shades(count: int) -> list[Any]:
    """Ordered colours."""
    return (
        [TRAINED]
        if count == 1
        else [*matplotlib.colormaps["viridis"](np.linspace(0.1, 0.8, count))]
    )
