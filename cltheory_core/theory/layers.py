"""Neural collapse (Papyan, Han and Donoho, PNAS 2020), and relations between a layer's matrices.

`means` has a row for each class. Where it is `centred`, the mean of its rows is taken off.
The relations take symmetric matrices or their spectra, as float64 on the CPU.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

_TINY = 1e-12
_RANK = 1e-6  # A singular value under this share of the largest is float32's rounding.


def within_over_between(residuals: Tensor, centred: Tensor) -> float:
    """NC1 = tr(S_W pinv S_B) / C. `residuals` are the samples less their classes' means."""
    # S_B = M'M / C, so pinv S_B = C pinv(M) pinv(M)', and the two factors of C cancel.
    return float((residuals @ torch.linalg.pinv(centred, rtol=_RANK)).square().sum(dim=1).mean())


def norm_spread(centred: Tensor) -> float:
    """Half of NC2: the standard deviation of the means' lengths, over their mean."""
    norms = centred.norm(dim=1)
    return float(norms.std(correction=0) / norms.mean())


def angle_error(centred: Tensor) -> float:
    """The other half: the mean of |cos + 1/(C - 1)| over pairs of classes."""
    return float((_pair_cosines(centred) + 1 / (len(centred) - 1)).abs().mean())


def duality_gap(classifier: Tensor, centred: Tensor) -> float:
    """NC3: the distance between the two, each of unit Frobenius norm."""
    return float((classifier / classifier.norm() - centred / centred.norm()).norm())


def discrimination(means: Tensor) -> float:
    """1 less the largest cosine between two uncentred means (Wang et al., arXiv 2311.02960)."""
    return 1 - float(_pair_cosines(means).max()) if means.norm(dim=1).all() else math.nan


def collapse_penalty(z: Tensor, labels: Tensor, classes: int) -> Tensor:
    """The share of z's scatter that is within classes, plus the means' distance from a simplex ETF.

    The second is between the means' Gram matrix and the simplex's, each of unit Frobenius norm,
    squared. Only the batch's own classes count. The sum lies in [0, 3], and ignores z's scale.
    """
    members = (labels[:, None] == torch.arange(classes, device=z.device)).to(z.dtype)
    counts = members.sum(dim=0)
    present = counts.clamp(max=1)
    means = members.T @ z / counts.clamp(min=1)[:, None]
    within = (z - members @ means).square().sum() / ((z - z.mean(dim=0)).square().sum() + _TINY)
    centring = present.diag_embed() - present[:, None] * present / present.sum()
    centred = centring @ means
    gram, simplex = (normalize(m.flatten(), dim=0) for m in (centred @ centred.T, centring))
    return (within + (gram - simplex).square().sum()) * (present.sum() > 1)


def _pair_cosines(rows: Tensor) -> Tensor:
    units = normalize(rows, dim=1, eps=1e-300)
    first, second = torch.triu_indices(len(rows), len(rows), offset=1)
    return (units @ units.T)[first, second]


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


def matrix_power(matrix: Tensor, power: float) -> Tensor:
    """Of a positive semi-definite matrix."""
    values, vectors = eigenpairs(matrix)
    return vectors * values**power @ vectors.T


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
