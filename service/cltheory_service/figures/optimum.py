"""The best value of a parameter along an axis, and its law."""

import math

import numpy as np
from matplotlib.axes import Axes

from cltheory_service.collecting import grouped
from cltheory_service.figures import canvas
from cltheory_service.figures.canvas import Style
from cltheory_service.scaling.schemas import Series
from cltheory_service.scaling.wording import Wording

TRIED: Style = {
    "marker": "*",
    "markersize": 6,
    "markeredgewidth": 0,
    "alpha": 0.5,
    "linestyle": "none",
}


def panel(words: Wording, name: str, series: Series, axis: str, axes: Axes) -> None:
    """Stars are the best of the values tried, which are known even where an optimum is not."""
    law = series.optimum
    assert law is not None
    others = [other for other in law.points[0].at if other != axis]
    lines = grouped(law.points, lambda point: tuple(point.at[other] for other in others))
    cells = {tuple(map(p.at, law.points[0].at)): p for p in series.points}
    for values, look in zip(sorted(lines), canvas.ordered_looks(len(lines)), strict=True):
        held, colour = dict(zip(others, values, strict=True)), look["color"]
        own = [(p, cells[tuple(p.at.values())]) for p in lines[values]]
        tried = [(cell.model_extra or {}).get(law.parameter) for _, cell in own]
        axes.plot([p.at[axis] for p, _ in own], np.array(tried, float), color=colour, **TRIED)
        found = [(p.at[axis], p.value, p.ci) for p, _ in own if p.value is not None]
        canvas.estimates(axes, found, **look, label=words.setting(canvas.tidy(held), others))
        unfitted = [(p.at[axis], p.value, None) for p, cell in own if p.value and not cell.in_fit]
        canvas.estimates(axes, unfitted, **canvas.UNFITTED | look)
        reach = [p.at[axis] for p, cell in own if p.value is not None and cell.in_fit]
        if law.prefactor is not None and reach:
            x = np.geomspace(min(reach), max(reach), 40)
            level = math.prod(value ** law.exponents[other].value for other, value in held.items())
            y = law.prefactor * level * x ** law.exponents[axis].value
            axes.plot(x, y, color=colour, linewidth=1.2)
    exponent = law.exponents.get(axis)
    caption = f"slope {canvas.slope(exponent)}" if exponent else "no fit"
    axes.set(
        xlabel=canvas.heading(words.axis(axis, series.fixed)),
        ylabel=canvas.upright(f"best {words.name(law.parameter)}"),
        title=canvas.heading(name, caption),
    )
    low, high = axes.dataLim.intervaly if np.isfinite(axes.dataLim.intervaly).all() else (0, 1)
    canvas.frame(axes, [point.at[axis] for point in law.points], low, high, log=low > 0)
    if others:
        canvas.side_key(axes)
