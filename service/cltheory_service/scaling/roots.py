"""Where a curve passes through 0 between the points at which it was measured."""

import numpy as np

from cltheory_service.scaling.schemas import Interval
from cltheory_service.scaling.seeds import Floats, Jackknife

PLACES = 401
"""How many are tried between two points."""


def polynomial(x: Floats, degree: int, at: Floats, derivative: int = 0) -> Floats:
    """A row for each of `at`: the weights of the values at x in their least-squares polynomial."""
    fitted = np.polynomial.polynomial.polyfit(x - x.mean(), np.eye(len(x)), degree)
    derived = np.polynomial.polynomial.polyder(fitted, derivative)
    return np.asarray(np.polynomial.polynomial.polyval(at - x.mean(), derived)).T


def root_interval(jackknife: Jackknife, at: Floats, plain: Floats, rich: Floats) -> Interval | None:
    """The places at which a rising curve cannot be told from 0, as in Fieller's method.

    `plain` and `rich` are two interpolations, as weights of the means. How far they differ shows
    their error, so the interval covers both, and twice as much beyond the richer.
    """
    if len(jackknife.rows) == 1:
        return None
    curves = [jackknife.rows @ weights.T for weights in (plain, rich, 3 * rich - 2 * plain)]
    signs = np.array([[jackknife.uncertain(rows).sign() for rows in one.T] for one in curves])
    first = min(np.flatnonzero(signs.max(axis=0) >= 0).tolist(), default=len(at))
    last = max(np.flatnonzero(signs.min(axis=0) <= 0).tolist(), default=-1)
    ends = at[max(first - 1, 0)], at[min(last + 1, len(at) - 1)]
    return float(min(ends)), float(max(ends))
