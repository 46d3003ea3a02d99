"""What each normality figure comes to when the theory holds exactly, at the same n and d.

The tests gain power with n, and the sphere is not quite Gaussian, so a figure means little alone.
The nulls are simulated from a fixed stream on the CPU: every trial of one n and d gets the same.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from cltheory_core.analysers.normality import joint_normality, normality
from cltheory_core.analysers.pursuit import direction_figures

_VALUES_IN_ALL, _VALUES_AT_ONCE, _MOST_COLUMNS = 1 << 23, 1 << 19, 1024


@functools.lru_cache(maxsize=256)
def null_figures(n: int, k: int, d: int | None) -> dict[str, float]:
    """For n uniform points on the sphere in R^d, k coordinates at a time. No d: for a Gaussian."""
    return _simulate(lambda x: normality(_columns(x)) | joint_normality(x), n, k, d, share=1)


@functools.lru_cache(maxsize=256)
def null_direction_figures(n: int, d: int) -> dict[str, float]:
    """On the sphere all directions are alike, so on fresh samples the worst is a coordinate."""
    return _simulate(lambda x: direction_figures(_columns(x)), n, 1, d, share=0.25)


def _simulate(
    figures: Callable[[Tensor], dict[str, float]], n: int, k: int, d: int | None, share: float
) -> dict[str, float]:
    random = np.random.default_rng(0)
    blocks = max(4, int(min(_MOST_COLUMNS, share * _VALUES_IN_ALL / n) / k))
    at_once = min(blocks, max(1, _VALUES_AT_ONCE // (n * k)))
    rounds = []
    for _ in range(-(-blocks // at_once)):
        x = random.standard_normal((at_once, n, k))
        if d is not None:  # The other d - k coordinates matter only through their squared norm.
            x /= np.sqrt((x * x).sum(-1, keepdims=True) + random.chisquare(d - k, (at_once, n, 1)))
        rounds.append(figures(torch.from_numpy(x)))
    return {name: float(np.mean([one[name] for one in rounds])) for name in rounds[0]}


def _columns(blocks: Tensor) -> Tensor:
    return blocks.transpose(0, 1).flatten(1)
