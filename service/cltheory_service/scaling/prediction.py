"""A curve's value at a point that was not run, with an interval that allows for a bend.

On the nearest points, p is a line's value and q a parabola's. A bend may fade or grow beyond the
grid, so the interval spans those of p and of q, and reaches 2q - p. Within the grid, the line is
the chord between the two neighbours.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from scipy import special

from cltheory_core.metrics import Metric
from cltheory_service.scaling.fit import NoFit
from cltheory_service.scaling.schemas import Estimate
from cltheory_service.scaling.seeds import Cells, Floats, Jackknife, one_sign

_NEAREST, _FURTHEST = 4, 4
Transform: TypeAlias = Callable[[Floats], Floats]


def predict(axes: Sequence[str], cells: Cells, metric: Metric, at: Sequence[float]) -> Estimate:
    """Raises `NoFit` where no interval is known to cover."""
    if not cells:
        raise NoFit("there are no points")
    near, on_line = np.ones((2, len(cells)), dtype=bool)
    offsets = np.log(np.array(list(cells), dtype=float) / np.array(at))
    for axis, x in zip(axes, offsets.T, strict=True):
        _check_reach(axis, x)
        near &= np.isin(x, sorted(set(x), key=abs)[:_NEAREST])
        if x.min() <= 0 <= x.max():
            on_line &= np.isin(x, (x[x <= 0].max(), x[x >= 0].min()))
    jackknife = Jackknife(itertools.compress(cells.values(), near))
    if jackknife.notes:
        raise NoFit(f"it would have {jackknife.notes[0]}")
    there, back = _scale(metric, jackknife.means)
    with np.errstate(all="ignore"):
        if not np.isfinite(rows := there(jackknife.rows)).all():
            raise NoFit("a mean is within noise of the end of the metric's range")
        line = rows[:, on_line[near]] @ _weights(offsets[near & on_line], 1)
        parabola = rows @ _weights(offsets[near], 2)
        ends = [
            end for curve in (line, parabola) for end in jackknife.uncertain(curve).interval() or ()
        ]
        ends.append(2 * parabola[0] - line[0])
        centre, nearest = parabola[0], rows[0, np.square(offsets[near]).sum(axis=1).argmin()]
        if len(axes) == 1 and on_line.all() and (centre - nearest) * (line[0] - nearest) < 0:
            centre = nearest  # A parabola turns back where the curve only levels off.
        value, *limits = back(np.array([centre, min(ends), max(ends)]))
    if not np.isfinite(limits).all():
        raise NoFit("its interval has no end; run more seeds")
    if np.ptp(limits) > (metric.range[1] - metric.range[0]) / 2:
        raise NoFit("its interval would span over half of the metric's range; run nearer to it")
    return Estimate(value=value, ci=(min(limits), max(limits)))


def _check_reach(axis: str, offsets: Floats) -> None:
    beyond = max(offsets.min(), -offsets.max()) - 1e-9
    if len(set(offsets)) < (needed := 4 if beyond > 0 else 3) and np.abs(offsets).min() > 1e-9:
        raise NoFit(f"it takes {needed} values of {axis} to see how the curve bends")
    if beyond > (reach := min(math.log(_FURTHEST), float(np.ptp(offsets)))):
        times = f"over {math.exp(reach):.3g} times beyond the points"
        raise NoFit(f"that {axis} is {times}, where the curve may bend any way; run nearer to it")


def _weights(offsets: Floats, degree: int) -> Floats:
    """Those that give the value at offset 0 of the least-squares polynomial."""
    columns = [
        offsets[:, list(chosen)].prod(axis=1)
        for power in range(degree + 1)
        for chosen in itertools.combinations_with_replacement(range(offsets.shape[1]), power)
    ]
    solve = np.linalg.pinv(design := np.column_stack(columns), 1e-10)
    if not np.isclose(solve[0] @ design[:, 0], 1):
        raise NoFit("the points near it are too few to see a bend")
    return np.asarray(solve[0])


def _scale(metric: Metric, means: Floats) -> tuple[Transform, Transform]:
    """One on which the metric has no bounds, and the way back."""
    low, high = metric.range
    if math.isfinite(low) and math.isfinite(high):
        width = high - low
        return lambda y: special.logit((y - low) / width), lambda t: low + width * special.expit(t)
    if math.isfinite(high):
        origin, sign = high, -1.0
    elif math.isfinite(low):
        origin, sign = low, 1.0
    elif one_sign(means) and (means[0] > 0 or metric.tends_to_zero):
        origin, sign = 0, math.copysign(1, means[0])
    else:
        return np.asarray, np.asarray
    return lambda y: np.log(sign * (y - origin)), lambda t: origin + sign * np.exp(t)
