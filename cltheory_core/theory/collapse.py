"""Neural collapse (Papyan, Han and Donoho, PNAS 2020), and its course through the layers.

`means` has a row for each class. Where it is `centred`, the mean of its rows is taken off.
"""

from __future__ import annotations

import math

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
