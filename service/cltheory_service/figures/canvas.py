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

from cltheory_service.results.labels import printable

Format: TypeAlias = Literal["png", "svg"]
Panel: TypeAlias = Callable[[Axes], None]
Style: TypeAlias = dict[str, Any]

TRAINED, UNTRAINED, THEORY = "#1f5fa8", "#7d8590", "#c9303e"
KEY: Style = {"fontsize": 7.5, "frameon": False, "handletextpad": 0.3, "borderpad": 0}
SIDE_KEY: Style = KEY | {"loc": "upper left", "bbox_to_anchor": (0.98, 1), "handlelength": 1.4}

_MAX_PANELS = 32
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
    columns: int = 4,
    most: int = _MAX_PANELS,
) -> bytes:
    """The same panels give the same bytes."""
    shown, lines = panels[:most], [printable(title)] if title else []
    if len(shown) < len(panels):
        lines.append(f"The first {len(shown)} of {len(panels)} panels: filter to see the rest")
    columns = min(columns, len(shown)) or 1
    rows = math.ceil(len(shown) / columns) or 1
    size = max(5.2, 3.9 * columns), (3 if columns > 1 else 3.6) * rows + (0.4 if key else 0)
    with _drawing, matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=size, layout=ConstrainedLayoutEngine(hspace=0.07, wspace=0.05))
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
        figure.savefig(content, format=file_format, dpi=150, metadata={"Date": None})
    return content.getvalue()


def heading(*lines: str) -> str:
    return "\n".join(textwrap.fill(line, 46) for line in lines if line)


def shades(count: int) -> list[Any]:
    """Ordered colours."""
    return (
        [TRAINED]
        if count == 1
        else [*matplotlib.colormaps["viridis"](np.linspace(0.1, 0.8, count))]
    )
