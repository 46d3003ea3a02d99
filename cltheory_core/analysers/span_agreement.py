"""How well two sets of functions agree, from their values at the same weighted points."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from cltheory_core.objectives.tiles import row_tiles
from cltheory_core.theory.contexture import ROUNDING
from cltheory_core.theory.pair_moments import principal_whitening

_NEARLY_TIED = 0.005


class Top(NamedTuple):
    """Which singular functions make up the top ones."""

    size: int
    certain: int
    """The first so many are among them, whatever is chosen in a tie."""
    tied_until: int
    """The rest come from those between `certain` and this, which share one singular value."""


def top_functions(s2: Tensor, wanted: int) -> Top:
    """Those with s = 0 hold nothing of the context, so never count."""
    if not (count := min(wanted, int((s2 > ROUNDING).sum()))):
        return Top(0, 0, 0)
    last = s2[count - 1]
    until = int(((s2 >= last - ROUNDING) & (s2 > ROUNDING)).sum())
    return Top(count, int((s2 > last + ROUNDING).sum()) if until > count else count, until)


def swappable(s2: Tensor, top: Top) -> int:
    """How many of the top functions a loss could swap for others at almost no cost."""
    certain = int((s2[: top.certain] - s2[top.size] < _NEARLY_TIED).sum())
    tied = (top.size - top.certain) * bool(s2[top.size - 1] - s2[top.tied_until] < _NEARLY_TIED)
    return min(certain + tied, int((s2[top.size - 1] - s2[top.size :] < _NEARLY_TIED).sum()))


def orthonormal(values: Tensor, weights: Tensor) -> Tensor:
    """A basis of the centred span of these columns, under the weights."""
    centred = values - weights @ values
    if not centred.any():
        return centred[:, :0]
    return centred @ principal_whitening(centred.T @ (weights[:, None] * centred))


def nearest_choice(learned: Tensor, exact: Tensor, top: Top, weights: Tensor) -> Tensor:
    """An orthonormal basis of the top span. In a tie, it is the choice nearest to `learned`."""
    certain = orthonormal(exact[:, : top.certain], weights)
    if top.certain == top.size:
        return certain
    tied = exact[:, top.certain : top.tied_until]
    tied = orthonormal(tied - certain @ (certain.T @ (weights[:, None] * tied)), weights)
    overlap = tied.T @ (weights[:, None] * learned)
    # With columns of zeros, there are enough singular vectors however few functions were learned.
    axes = torch.linalg.svd(torch.nn.functional.pad(overlap, (0, top.size)), full_matrices=False).U
    return torch.cat([certain, tied @ axes[:, : top.size - top.certain]], dim=1)


def cca_r2(learned: Tensor, exact: Tensor, count: int, weights: Tensor) -> float:
    """The mean of `count` squared canonical correlations, from orthonormal bases."""
    return float((exact.T @ (weights[:, None] * learned)).square().sum()) / count


def mutual_knn(learned: Tensor, exact: Tensor, k: int) -> float:
    """The share of each point's k nearest in `learned` that are among its k nearest in `exact`.

    One that ties with the k-th in `exact` counts, as all of a class do in the context of labels.
    """
    hits = 0
    for start, tile in row_tiles(learned):
        theirs = torch.cdist(exact[start : start + len(tile)], exact).square()
        ours = torch.cdist(tile, learned)
        for distances in (ours, theirs):
            distances.diagonal(start).fill_(torch.inf)
        reach = theirs.topk(k, largest=False).values[:, -1:] + ROUNDING
        hits += int((theirs.gather(1, ours.topk(k, largest=False).indices) <= reach).sum())
    return hits / (k * len(learned))
