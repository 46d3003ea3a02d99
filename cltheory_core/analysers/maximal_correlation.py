"""A lower bound on eta2, from pairs of views: tensors of shape (samples, 2, ...).

Two views X and X' of one sample are independent given it, so corr(f(X), f(X')) is the share of
f(X)'s variance that the sample explains. eta2 is the largest such share, and any f bounds it below.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from cltheory_core.analysers.whitening import whitener

Critic: TypeAlias = Callable[[Tensor], Tensor]

_VARIATES, _COORDINATES, _KNOTS = 4, 8, 11
_VALUES_BEYOND_LAST_KNOT = 60


def view_correlation(values: Tensor) -> Tensor:
    """corr(f(X), f(X')) of (samples, 2, ...), with one mean and variance for both views."""
    centred = values.double() - values.double().mean(dim=(0, 1))
    return (centred[:, 0] * centred[:, 1]).mean(dim=0) / centred.square().mean(dim=(0, 1))


def best_critic(fitting: Tensor, choosing: Tensor, blocks: Sequence[slice]) -> Critic | None:
    """The most invariant function found of (samples, 2, features), or None if nothing varies.

    The candidates are each block's best linear functions, the most promising single features, and
    the best spline of each of those (ACE, solved exactly). `choosing` picks among them.
    """
    linear = torch.cat([_coordinates(fitting), *(_variates(fitting, b) for b in blocks)], dim=1)
    indices, scored = fitting @ linear, choosing @ linear
    best: tuple[float, int, Critic] | None = None
    for column in range(linear.shape[1]):
        for shape in (torch.clone, _best_spline(indices[..., column])):
            score = float(view_correlation(shape(scored[..., column])))
            if math.isfinite(score) and (best is None or score > best[0]):
                best = score, column, shape
    if best is None:
        return None
    _, column, shape = best
    return lambda pairs: shape(pairs @ linear[:, column])


def _variates(pairs: Tensor, block: slice = slice(None), count: int = _VARIATES) -> Tensor:
    """As columns, the linear functions of a block of features whose views correlate most."""
    centred = pairs[..., block].double() - pairs[..., block].double().mean(dim=(0, 1))
    to_white = whitener(centred.flatten(0, 1))
    cross = to_white.T @ (centred[:, 0].T @ centred[:, 1]) @ to_white
    best = to_white @ torch.linalg.eigh(cross + cross.T).eigenvectors[:, -count:]
    columns = pairs.new_zeros(pairs.shape[-1], best.shape[1])
    columns[block] = best
    return columns


def _coordinates(pairs: Tensor) -> Tensor:
    """Single features that are invariant already, or so far from normal that a spline may help."""
    centred = pairs[:, 0] - pairs[:, 0].mean(dim=0)
    squares = (centred / centred.std(dim=0)).square()
    promise = (view_correlation(pairs), (squares.square().mean(dim=0) / 3).log().abs())
    best = [p.nan_to_num(-2).argsort(descending=True)[:_COORDINATES] for p in promise]
    return torch.nn.functional.one_hot(torch.cat(best).unique(), pairs.shape[-1]).T.to(pairs.dtype)


def _best_spline(index: Tensor) -> Critic:
    """Piecewise linear, and constant beyond its knots, so that no lone sample decides it."""
    ordered = index.flatten().double().sort().values
    tail = min(0.25, _VALUES_BEYOND_LAST_KNOT / len(ordered))
    ends = float(torch.special.ndtri(torch.tensor(tail)))
    levels = torch.special.ndtr(torch.linspace(ends, -ends, _KNOTS))
    quantiles = ordered[(levels * len(ordered)).long()]
    # Quantiles follow the mass, and even steps find the gaps between clusters.
    even = torch.linspace(float(quantiles[0]), float(quantiles[-1]), _KNOTS)[1:-1]
    knots = torch.cat([quantiles, even.to(quantiles)]).unique()

    def ramps(values: Tensor) -> Tensor:
        return torch.clamp((values.double()[..., None] - knots[:-1]) / knots.diff(), 0, 1)

    if len(knots) < 2:
        return torch.clone
    weights = _variates(ramps(index), count=1)[:, 0]
    return lambda values: ramps(values) @ weights
