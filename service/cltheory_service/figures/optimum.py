"""The best value of a parameter along an axis, and its law."""

import math

import numpy as np
from matplotlib.axes import Axes

from cltheory_service.figures import canvas
from cltheory_service.figures.canvas import Style
from cltheory_service.records import grouped
from cltheory_service.scaling.rows import with_interval
from cltheory_service.scaling.schemas import Series
from cltheory_service.scaling.wording import Wording

TRIED: Style = {"marker": "+", "markersize": 6, "linestyle": "none"}


def panel(words: Wording, name: str, series: Series, axis: str, axes: Axes) -> None:
    """Where an optimum is withheld, only the best of the values that were tried is shown."""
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
        reach = [p.at[axis] for p, cell in own if p.value is not None and cell.in_fit]
        if law.prefactor is not None and reach:
            x = np.geomspace(min(reach), max(reach), 40)
            level = math.prod(value ** law.exponents[other].value for other, value in held.items())
            y = law.prefactor * level * x ** law.exponents[axis].value
            axes.plot(x, y, color=colour, linewidth=1.2)
    exponent = law.exponents.get(axis)
    caption = (
        f"slope {with_interval(exponent.value, exponent.ci, 'z.3f')}" if exponent else "no fit"
    )
    axes.set(
        xlabel=canvas.heading(words.axis(axis, series.fixed)),
        ylabel=canvas.upright(f"best {words.name(law.parameter)}"),
        title=canvas.heading(name, caption),
    )
    low, high = axes.dataLim.intervaly if np.isfinite(axes.dataLim.intervaly).all() else (0, 1)
    canvas.frame(axes, [point.at[axis] for point in law.points], low, high, log=low > 0)
    if others:
        canvas.side_key(axes)
