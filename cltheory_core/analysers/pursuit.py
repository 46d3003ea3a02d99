"""The least Gaussian direction. Random directions of almost any law look Gaussian, so we search."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import normalize

from cltheory_core.analysers.normality import anderson_darling, kolmogorov_distance
from cltheory_core.analysers.whitening import whitener
from cltheory_core.streams import normal

_STARTS, _ITERATIONS, _AXES = 4, 16, 8


def worst_projection(x: Tensor, generator: torch.Generator) -> Tensor:
    """The second half of the rows of x, along the worst direction found in the first: (n, 1).

    A direction scored on the samples that chose it would look bad even for a Gaussian.
    """
    searched, fresh = x[: len(x) - len(x) // 2], x[len(x) - len(x) // 2 :]
    searched = searched - searched.mean(dim=0)
    to_white = whitener(searched).to(x.dtype)
    found = to_white @ _pursue(searched @ to_white, generator)
    # Where a search has too few samples to work, the suspects are the axes: own, and principal.
    scores = (searched / searched.std(dim=0)).square()
    oddest = (scores.square().mean(dim=0) - 3).abs().argsort(descending=True)[:_AXES]
    axes = torch.nn.functional.one_hot(oddest, x.shape[1]).T.to(x.dtype)
    candidates = torch.cat([found, axes, to_white[:, -_AXES // 2 :]], dim=1)
    worst = int(kolmogorov_distance(searched @ candidates).argmax())
    return fresh @ candidates[:, worst, None]


def direction_figures(x: Tensor) -> dict[str, float]:
    """How far the columns of x are from normal, on average."""
    return {
        "worst_direction_ks": float(kolmogorov_distance(x).mean()),
        "worst_direction_anderson": float(anderson_darling(x).mean()),
    }


def _pursue(white: Tensor, generator: torch.Generator) -> Tensor:
    """FastICA's step w <- E[x g(w.x)] - E[g'(w.x)] w, for skewness, tails and the shape between."""
    w = normalize(normal(generator, white.shape[1], 3 * _STARTS), dim=0).to(white.dtype)
    for _ in range(_ITERATIONS):
        skew, tails, shape = (white @ w).split(_STARTS, dim=1)
        squashed = shape.tanh()
        g = torch.cat([skew * skew, tails * tails * tails, squashed], dim=1)
        slopes = torch.cat([2 * skew, 3 * tails * tails, 1 - squashed * squashed], dim=1)
        stepped = white.T @ g / len(white) - slopes.mean(dim=0) * w
        w = normalize(stepped + 1e-9 * w, dim=0)  # A step of exactly 0 has no direction.
    return w
