"""Differentiable estimates of differential entropy, in nats, from (n, d) independent samples."""

import math
from typing import Any

import torch
from scipy.special import digamma
from torch import Tensor

from cltheory_core.objectives.tiles import row_tiles
from cltheory_core.theory.gaussian import logdet_bias

_RIDGE = 1e-12  # Of the mean variance: about the square of float32's rounding.


def logdet_entropy(z: Tensor) -> Tensor:
    """1/2 logdet(2 pi e Cov z), for n > d: unbiased for a Gaussian, and too high for other laws."""
    n, d = z.shape
    centred = (z - z.mean(dim=0)).double()
    covariance = centred.T @ centred / (n - 1)
    ridge = _RIDGE * covariance.diagonal().mean() * torch.eye(d, device=z.device)
    factorise = _OneAtATime.apply if z.is_cpu else _logdet
    logdet: Tensor = factorise(covariance + ridge) - logdet_bias(n, d)
    return ((logdet + d * math.log(2 * math.pi * math.e)) / 2).to(z.dtype)


def knn_entropy(z: Tensor) -> Tensor:
    """Kozachenko-Leonenko: psi(n) - psi(1) + log V_d + d E log r, r to the nearest neighbour."""
    n, d = z.shape
    squares = (z - z[_nearest(z.detach())]).square().sum(dim=-1)
    log_ball = d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)
    # Equal samples have no direction in which to part, and must not make the estimate infinite.
    mean_log_square = squares.clamp(min=torch.finfo(z.dtype).tiny).log().mean()
    return float(digamma(n) - digamma(1)) + log_ball + d / 2 * mean_log_square


def _nearest(z: Tensor) -> Tensor:
    z = z - z.mean(dim=0)  # Or a large mean would cancel the distances' digits.
    half_squares = z.square().sum(dim=-1) / 2
    nearest = torch.empty_like(half_squares, dtype=torch.int64)
    for start, tile in row_tiles(z):
        closeness = tile @ z.T - half_squares
        closeness.diagonal(start).fill_(-torch.inf)
        nearest[start : start + len(tile)] = closeness.argmax(dim=-1)
    return nearest


def _logdet(matrix: Tensor) -> Tensor:
    # Unlike Cholesky's, this factorisation does not raise for a whole pack if one member is NaN.
    logdet: Tensor = torch.linalg.slogdet(matrix).logabsdet
    return logdet


class _OneAtATime(torch.autograd.Function):
    """`_logdet`, which under vmap takes a pack's matrices in turn.

    After `torch.set_num_threads(2)` or more, the CPU's batched LU can hang from about d = 150.
    """

    @staticmethod
    def forward(matrix: Tensor) -> Tensor:
        return _logdet(matrix)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        (matrix,) = ctx.saved_tensors
        gradient: Tensor = torch.autograd.functional.vjp(_logdet, matrix, upstream)[1]
        return gradient

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int], matrices: Tensor) -> tuple[Tensor, int]:
        return torch.stack([_logdet(matrix) for matrix in matrices.unbind(in_dims[0])]), 0
