"""The integral of an unnormalised density. Points are float64 on the CPU."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import scipy
import torch
from torch import Tensor

LogDensity: TypeAlias = Callable[[Tensor], Tensor]

_NODES = {1: 8193, 2: 385}
_REACH = 5.0  # sinh(5) is 74 standard deviations.
_DRAWS, _TAILS = 1 << 17, 6


def log_mass(log_density: LogDensity, like: Tensor, seed: int) -> tuple[float, float]:
    """The log of the integral, and an estimate of its error. `like` is samples of the data.

    In one or two dimensions it is a quadrature. In more it is importance sampling, which can
    overlook mass that lies far from the data.
    """
    mean, d = like.mean(dim=0), like.shape[1]
    root = torch.linalg.cholesky((like - mean).T @ (like - mean) / len(like))
    log_volume = float(root.diagonal().log().sum())

    def whitened(points: Tensor) -> Tensor:
        return log_density(mean + points @ root.T) + log_volume

    return _summed(whitened, d) if d in _NODES else _sampled(whitened, d, seed)


def _summed(log_density: LogDensity, d: int) -> tuple[float, float]:
    """In x = sinh(u), fine near the data and wide. The error is a coarser, narrower grid's miss."""
    u = torch.linspace(-_REACH, _REACH, count := _NODES[d], dtype=torch.double)
    nodes = torch.stack(torch.meshgrid([u] * d, indexing="ij"), dim=-1).view(-1, d)
    volumes = (nodes.cosh() * (u[1] - u[0])).log().sum(dim=1)
    terms = (log_density(nodes.sinh()) + volumes).view([count] * d)
    inner = terms[(slice(count // 16, -(count // 16), 2),) * d]
    fine, coarse = (float(t.flatten().logsumexp(dim=0)) for t in (terms, inner))
    return fine, abs(coarse + d * math.log(2) - fine)


def _sampled(log_density: LogDensity, d: int, seed: int) -> tuple[float, float]:
    proposal = scipy.stats.multivariate_t([0] * d, df=_TAILS, seed=seed % (1 << 32))
    points = proposal.rvs(_DRAWS)
    weights = log_density(torch.from_numpy(points)) - torch.from_numpy(proposal.logpdf(points))
    relative = (weights - weights.max()).exp()
    error = relative.std() / relative.mean() / math.sqrt(_DRAWS)
    return float(weights.max() + relative.mean().log()), float(error)
