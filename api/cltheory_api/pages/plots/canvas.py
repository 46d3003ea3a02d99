"""One plot, as data for Plotly. The page's script gives it the theme's colours."""

import html
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cltheory_core.problems import shortened
from cltheory_service.results.labels import (
    printable,
)
from cltheory_service.scaling.rows import figure
from cltheory_service.scaling.schemas import Interval

Mark: TypeAlias = tuple[float, float, Interval | None, str]
"""Its x, its y, the interval of its y, and what hovering adds."""
MOST_LINES, _MOST_TICKS = 16, 9
COLOURS = ("#2b83c9", "#e69f00", "#00a878", "#cc79a7", "#56b4e9", "#d55e00", "#9a7fd1")
_SYMBOLS = {"circle": "●", "triangle-up": "▲", "square": "■", "triangle-down": "▼", "cross": "✚"}
GREY, THEORY = "#8a939e", "#e0434f"


class Look(NamedTuple):
    colour: str
    symbol: str = "circle"

    @property
    def glyph(self) -> str:
        return _SYMBOLS[self.symbol]


@dataclass
class Plot:
    title: str
    x: str
    y: str
    log_x: bool = True
    log_y: bool = True
    """Each only if all its values are positive."""
    traces: list[dict[str, Any]] = field(default_factory=list)
    key: dict[str, Look] = field(default_factory=dict)
    layout: dict[str, Any] = field(default_factory=dict)
    meanings: dict[str, str] = field(default_factory=dict)
    """Of the kinds of line and mark that it has."""
    places: set[float] = field(default_factory=set)
    ends: list[float] = field(default_factory=list)
    """The x of each mark, and the ends of their intervals."""

    def line(
        self,
        x: Iterable[Any],
        y: Iterable[Any],
        colour: str,
        hover: Iterable[str] = (),
        **more: Any,
    ) -> None:
        style = {
            "color": colour,
            "width": more.pop("width", 1.5),
            "dash": more.pop("dash", "solid"),
        }
        texts = [*map(plain, hover)]
        shown = {"hovertext": texts, "hoverinfo": "text" if texts else "skip"}
        self.traces.append({"x": [*x], "y": [*y], "mode": "lines", "line": style} | shown | more)

    def marks(self, name: str, found: Sequence[Mark], look: Look, symbol: str = "") -> None:
        if not found:
            return
        x, y, intervals, _ = zip(*found, strict=True)
        ends = np.sort([ci or (value, value) for value, ci in zip(y, intervals, strict=True)])
        bars = {"array": [*(ends[:, 1] - y)], "arrayminus": [*(y - ends[:, 0])]}
        self.places.update(x)
        self.ends += [*ends.flat]
        self.meanings |= {"Bars": "95% intervals"} if any(intervals) else {}
        if symbol.endswith("open"):
            self.meanings["Open marks"] = "predicted, or left out of the fit"
        self.line(
            x,
            y,
            look.colour,
            [f"{name}\n{self.x}={figure(place)}\n{words}".strip() for place, *_, words in found],
            mode="markers",
            marker={"color": look.colour, "symbol": symbol or look.symbol, "size": 8},
            error_y=bars | {"color": look.colour, "thickness": 1.2, "width": 3},
        )

    def json(self) -> str:
        def axis(name: str, label: str, logarithmic: bool) -> dict[str, Any]:
            values = [v for trace in self.traces for v in trace[name] if v is not None]
            title = {"title": {"text": plain(shortened(label, 44)), "standoff": 8}}
            if not (logarithmic and min(values, default=0) > 0):
                return title | {"type": "linear"}
            ends = [*values, *(end for end in self.ends if end > 0 and name == "y")]
            span = max(ends) / min(ends)
            ticks = {"dtick": "D2"} if 6 < span < 1000 else {}  # At 1, 2 and 5.
            return title | ticks | {"type": "log", "tickformat": "~g"}

        x, y = axis("x", self.x, self.log_x), axis("y", self.y, self.log_y)
        if 0 < len(ticks := sorted(self.places)) <= _MOST_TICKS:
            x |= {"tickvals": ticks, "ticktext": [*map(figure, ticks)]}
        return json.dumps({"data": self.traces, "layout": {"xaxis": x, "yaxis": y} | self.layout})


def each_look() -> Iterator[Look]:
    """Colours that colour-blind readers can tell apart, on a light ground or a dark one."""
    return map(Look, itertools.cycle(COLOURS), itertools.cycle(_SYMBOLS))


def plain(words: str) -> str:
    """Plotly reads some HTML in any text, links included."""
    return html.escape(printable(words), quote=False).replace("\n", "<br>")
