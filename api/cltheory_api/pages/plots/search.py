"""A search's configurations in parallel coordinates."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cltheory_api.pages.plots.canvas import (
    COLOURS,
    GREY,
    Look,
    Plot,
    plain,
)
from cltheory_service.collecting import spread
from cltheory_service.results.matching import is_number
from cltheory_service.scaling.importance import Search

_MOST_TRIED = 300


def parallel(search: Search) -> Plot:
    """Each configuration as a line through its values. Plotly's own kind would need WebGL."""
    tried = spread(search.tried, _MOST_TRIED)
    rows = [{**one.parameters, search.metric: one.mean} for one in tried]
    names, plot = [*search.names, search.metric], Plot("", "", "", log_x=False, log_y=False)
    heights = [_heights([row.get(name) for row in rows]) for name in names]
    for rank, (one, row) in reversed([*enumerate(zip(tried, rows, strict=True))]):
        good = one.mean is not None and rank < max(3, len(tried) // 10)
        words = "\n".join(f"{name}={_value(row.get(name))}" for name in names)
        plot.line(
            range(len(names)),
            [height[row.get(name)] for name, height in zip(names, heights, strict=True)],
            GREY if not good else COLOURS[0] if rank else COLOURS[1],
            [words] * len(names),
            width=2.5 if good else 1,
            opacity=1 if good else 0.45,
            dash="dot" if one.mean is None else "solid",
            meta=f"/trials/{one.trial}",
        )
    plot.key = {"the best": Look(COLOURS[1]), "the next best": Look(COLOURS[0])}
    plot.key["the rest, dotted if diverged or stopped early"] = Look(GREY)
    labels = [
        {"x": x, "y": y, "text": plain(_value(value)), "showarrow": False, "xanchor": "left"}
        for x, height in enumerate(heights)
        for value, y in _ticks(height)
    ]
    across = {"tickvals": [*range(len(names))], "ticktext": [*map(plain, names)], "side": "top"}
    plot.layout = {
        "xaxis": across | {"range": [-0.45, len(names) - 0.5], "showline": False},
        "yaxis": {"visible": False},
        "annotations": labels,
    }
    return plot


def _heights(values: Sequence[Any]) -> dict[Any, float]:
    """Numbers go from 0 to 1, in logarithms if they span much. Other values go below them."""
    numbers = sorted({value for value in values if is_number(value)})
    others = sorted({value for value in values if not is_number(value)}, key=str)
    wide = numbers and 0 < 20 * numbers[0] < numbers[-1]
    places = np.log(numbers) if wide else np.array(numbers, float)
    heights = (places - places[0]) / (np.ptp(places) or 1) if numbers else []
    below = np.linspace(-0.12, -0.2, len(others)) if numbers else np.linspace(0, 1, len(others))
    return dict(zip([*others, *numbers], [*below, *heights], strict=True))


def _ticks(heights: Mapping[Any, float]) -> Iterator[tuple[Any, float]]:
    last = math.inf
    for value, height in sorted(heights.items(), key=lambda item: -item[1]):
        if last - height > (0.15 if is_number(value) else 0.06):
            yield value, (last := height)


def _value(value: Any) -> str:
    return f"{value:z.3g}" if isinstance(value, float) else "none" if value is None else str(value)
