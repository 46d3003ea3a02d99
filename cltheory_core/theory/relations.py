"""Relations between symmetric matrices, and between their spectra. All are float64 on the CPU."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

FLOOR = 1e-10
"""An eigenvalue under this share of the largest is taken for rounding."""
_FLAT, _LEAST_POINTS = 1e-5, 3


class Line(NamedTuple):
    slope: float
    intercept: float
    r2: float


def fit_line(x: Tensor, y: Tensor) -> Line | None:
    """Least squares. None without three points that differ in x. A flat y has an R^2 of 0."""
    if len(x) < _LEAST_POINTS or not (x.isfinite().all() and y.isfinite().all()):
        return None
    dx, dy = x - x.mean(), y - y.mean()
    if dx.abs().max() < _FLAT:
        return None
    slope = float(dx @ dy / (dx @ dx))
    r2 = float((dx @ dy) ** 2 / (dx @ dx) / (dy @ dy)) if dy.abs().max() > _FLAT else 0.0
    return Line(slope, float(y.mean() - slope * x.mean()), r2)


def entry_correlation(a: Tensor, b: Tensor) -> float:
    """Pearson's, of the two matrices' entries. NaN if either's are all equal."""
    a, b = a - a.mean(), b - b.mean()
    return float((a * b).sum() / (a.norm() * b.norm()))


def unrelated_correlation(a: Tensor, b: Tensor) -> float:
    """About its mean if one of the two is rotated at random. Both keep a heavy diagonal.

    The mean of a rotated b is the identity times tr(b)/n, and its norm does not change.
    """

    def towards_identity(m: Tensor) -> float:
        return entry_correlation(m, torch.eye(len(m), dtype=m.dtype))

    return towards_identity(a) * towards_identity(b)


def eigenpairs(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Largest first, with rounding set to 0."""
    values, vectors = torch.linalg.eigh(matrix)
    return values.where(values > FLOOR * values[-1], 0).flip(0), vectors.flip(1)


def power_between(a: Tensor, base: tuple[Tensor, Tensor], ranks: int) -> Line | None:
    """The exponent in a ~ base^exponent, from a's size along the top `eigenpairs` of the base.

    Two sorted spectra would not do: they always fall together, related or not.
    """
    values, vectors = base[0][:ranks], base[1][:, :ranks]
    along = (vectors * (a @ vectors)).sum(dim=0)
    kept = (values > 0) & (along > FLOOR * along.max())
    return fit_line(values[kept].log(), along[kept].log())


def decay(values: Tensor, ranks: int) -> Line | None:
    """Its slope is -a, for eigenvalue_k ~ k^-a."""
    top = values[:ranks][values[:ranks] > 0]
    return fit_line(torch.arange(1, len(top) + 1, dtype=top.dtype).log(), top.log())


def spectral_cosine(a: Tensor, b: Tensor) -> float:
    """Between two sorted spectra, as far as both go."""
    a, b = a[: len(b)], b[: len(a)]
    return float(a @ b / (a.norm() * b.norm())) if len(a) > 1 else math.nan
