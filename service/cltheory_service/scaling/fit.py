"""Power laws through means over seeds.

Cells that share a seed share their random draws, so the seed is the unit of replication, and
intervals come from leaving out one seed at a time, in every cell at once.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from cltheory_service.scaling.answers import Exponent, Fit, Interval

Cells: TypeAlias = Mapping[tuple[float, ...], Mapping[int, float]]
"""For each point on the axes, each seed's value."""
Floats: TypeAlias = NDArray[np.float64]


def mean_interval(values: Sequence[float]) -> Interval | None:
    """Student's 95% interval for the mean. One value gives none."""
    if len(values) < 2:
        return None
    error = float(np.std(values, ddof=1)) / math.sqrt(len(values))
    return _interval(float(np.mean(values)), error, len(values))


def fit_power_law(axes: Sequence[str], cells: Cells) -> tuple[Fit | None, list[str]]:
    """Least squares of log|mean| on the log of each axis, and why anything is missing from it."""
    if len(cells) <= len(axes):
        return None, [f"no fit: it needs {len(axes) + 1} points, and there are {len(cells)}"]
    design = np.column_stack([np.ones(len(cells)), np.log(list(cells))])
    if obstacle := _unidentifiable(axes, design):
        return None, [f"no fit: {obstacle}"]
    seeds = sorted({seed for cell in cells.values() for seed in cell})
    table = np.array([[cell.get(seed, np.nan) for cell in cells.values()] for seed in seeds])
    means = np.nanmean(table, axis=0)
    if not _one_sign(means):
        return None, ["no fit: the means change sign or are zero, which no power law does"]
    solve, logs = np.linalg.pinv(design), np.log(np.abs(means))
    coefficients = solve @ logs
    intervals, notes = _jackknife(table, solve, coefficients)
    r2 = None
    if len(cells) == len(coefficients):
        notes.append("the fit passes through every point, so cannot show that a power law holds")
    elif np.ptp(logs) > 1e-12:
        r2 = float(1 - np.var(logs - design @ coefficients) / np.var(logs))
    exponents = {
        axis: Exponent(value=coefficients[index], ci=intervals[index] if intervals else None)
        for index, axis in enumerate(axes, start=1)
    }
    prefactor = math.copysign(math.exp(min(coefficients[0], 700)), means[0])
    return Fit(exponents=exponents, prefactor=prefactor, r2=r2), notes


def _unidentifiable(axes: Sequence[str], design: Floats) -> str | None:
    for axis, column in zip(axes, design.T[1:], strict=True):
        if np.ptp(column) == 0:
            return f"{axis} has only one value"
    if np.linalg.matrix_rank(design, tol=1e-9) < design.shape[1]:
        return f"{' and '.join(axes)} move together (are collinear); ask for one of them"
    return None


def _jackknife(
    table: Floats, solve: Floats, coefficients: Floats
) -> tuple[list[Interval] | None, list[str]]:
    """`table` is seeds by cells, with NaN where a cell lacks a seed."""
    present = ~np.isnan(table)
    counts, seeds = present.sum(axis=0), len(table)
    if counts.min() < 2:
        whose = "one seed gives none" if counts.max() < 2 else "a point has only one seed"
        return None, [f"no interval: {whose}"]
    left_out = (np.nansum(table, axis=0) - np.nan_to_num(table)) / (counts - present)
    if not _one_sign(left_out):
        return None, ["no interval: leaving out a seed changes a mean's sign; run more seeds"]
    replicates = np.log(np.abs(left_out)) @ solve.T
    errors = np.sqrt((seeds - 1) * replicates.var(axis=0))
    # Where cells have unequal numbers of seeds, the poorest sets the degrees of freedom.
    return [_interval(c, e, counts.min()) for c, e in zip(coefficients, errors, strict=True)], []


def _one_sign(values: Floats) -> bool:
    return bool((values > 0).all() or (values < 0).all())


def _interval(centre: float, error: float, replicates: int) -> Interval:
    half = float(stats.t.ppf(0.975, replicates - 1)) * error
    return centre - half, centre + half
