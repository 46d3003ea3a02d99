"""Estimating log E_v exp(u.v / temperature), the inner term of the population loss.

The log of a sample mean is biased low, by about var / (2 M mean^2) for a pool of M negatives.
That has the same form as the finite-batch bias under study, so it is estimated and removed.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from cltheory_core.passes import per_pass

TOO_FEW_NEIGHBOURS = (
    "at this temperature a few nearest neighbours decide the population loss, so it cannot be "
    "estimated from this many samples; raise the analyser's `samples`"
)

_BIT = math.log(2)
_FIRST_POOL = 1024
_SMALL_CORRECTION = 0.002
_LARGEST_CORRECTION = 0.025  # An anchor's sum then rests on about 20 samples.
_LEAST_ANCHORS = 2048
_LOGITS_IN_ALL = 1 << 24
_LOGITS_PER_TILE = 1 << 20


class Anchors(NamedTuple):
    """Some first views, each against its own partner and a pool of other samples' second views."""

    positive: Tensor
    """The partner's logit."""
    weights: Tensor
    """exp(logit - shift) of each negative: (anchors, pool)."""
    shift: Tensor
    log_partition: Tensor
    """log E_v exp(logit), corrected for the pool's size."""
    correction: Tensor


def mean_over_anchors(
    statistic: Callable[[Anchors], Tensor], u: Tensor, v: Tensor, temperature: float, group: int = 1
) -> float | None:
    """The mean of a statistic of each anchor, or None if even all samples are too small a pool.

    Many anchors in small pools give the least noise for the work, so the pools start small, and
    grow only while the correction matters. A pool holds a whole number of `group`s.
    """
    pool = max(_FIRST_POOL, 4 * (group + 1))
    while True:
        blocks = max(1, len(u) // pool)
        tiles = [(statistic(a), a.correction) for a in _anchors(u, v, temperature, blocks, group)]
        value, correction = (float(torch.cat(column).mean()) for column in zip(*tiles, strict=True))
        if blocks == 1 or correction <= _SMALL_CORRECTION:
            return value if correction <= _LARGEST_CORRECTION else None
        pool *= 4


def _anchors(
    u: Tensor, v: Tensor, temperature: float, blocks: int, group: int
) -> Iterator[Anchors]:
    size = len(u) // blocks
    pool = (size - 1) // group * group
    count = min(size, max(_LEAST_ANCHORS, _LOGITS_IN_ALL // size) // blocks)
    for start in range(0, blocks * size, size):
        tile = max(64, per_pass(_LOGITS_PER_TILE, u.device) // size)
        for rows in torch.arange(count, device=u.device).split(tile):
            # In bits, because exp2 takes half the time of exp.
            logits = (u[start + rows] / (temperature * _BIT)) @ v[start : start + size].T
            positive = _BIT * logits.gather(1, rows[:, None])[:, 0].double()
            # A partner is no negative: the last column takes its place, and is dropped.
            negatives = logits.scatter_(1, rows[:, None], logits[:, -1:].clone())[:, :pool]
            largest = negatives.amax(dim=1)
            weights, shift = negatives.sub_(largest[:, None]).exp2_(), _BIT * largest.double()
            mean = weights.mean(dim=1).double()
            relative_variance = weights.norm(dim=1).double().square() / pool / mean.square() - 1
            correction = relative_variance / (2 * (pool - 1))
            yield Anchors(positive, weights, shift, shift + mean.log() + correction, correction)
