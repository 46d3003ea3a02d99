"""The regularised objective of Betser, Gofer, Levi and Gilboa, arXiv 2602.24012.

Its estimates of differential entropy are differentiable, in nats, from (n, d) independent samples.
"""

from __future__ import annotations

import math
from typing import Any, Literal

import torch
from pydantic import Field
from scipy.special import digamma
from torch import Tensor

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.metrics import TASK, Metric
from cltheory_core.objectives.base import LOSS, Learner
from cltheory_core.objectives.contrastive import ContrastiveLearner
from cltheory_core.objectives.infonce import InfoNce, infonce
from cltheory_core.objectives.tiles import row_tiles
from cltheory_core.part import register
from cltheory_core.problems import Problem
from cltheory_core.theory.infonce import logdet_bias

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
    for start, tile in row_tiles(z, z):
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


INFONCE = Metric(
    "train.infonce",
    "The InfoNCE term of the regularised loss.",
    scale_set_by=("temperature", "N", *TASK),
)
ENTROPY = Metric("train.entropy", "The regulariser's estimate of H(z), in nats.")
_ESTIMATORS = {"logdet": logdet_entropy, "knn": knn_entropy}


class _RegularisedLearner(ContrastiveLearner):
    def __init__(self, network: Network, options: Regularised, d: int) -> None:
        super().__init__(network, infonce, options.temperature)
        self._entropy, self._lambda = _ESTIMATORS[options.entropy], options.norm_weight
        self._beta = 1 / d if options.beta is None else options.beta

    def curves(self, z: Tensor) -> dict[str, Tensor]:
        curves = super().curves(z)
        # View by view: the two views of a sample are not independent draws.
        entropy = (self._entropy(z[0]) + self._entropy(z[1])) / 2
        penalty = self._lambda * z.square().sum(dim=-1).mean() - entropy
        return curves | {
            LOSS.name: curves[LOSS.name] + self._beta * penalty,
            INFONCE.name: curves[LOSS.name].detach(),
            ENTROPY.name: entropy.detach(),
        }


@register
class Regularised(InfoNce):
    """InfoNCE + beta (lambda E|z|^2 - H(z)). The added term is smallest at z ~ N(0, I / 2
    lambda)."""

    name = "regularised"
    sets_loss_scale = ("d", "beta", "norm_weight")
    curves = (*InfoNce.curves, INFONCE, ENTROPY)

    beta: float | None = Field(None, ge=0)
    """Weight of the added term. The default is 1/d."""
    norm_weight: float = Field(0.5, gt=0)
    """lambda, the weight of E|z|^2."""
    entropy: Literal["logdet", "knn"] = "logdet"
    """The estimate of H(z). `logdet` sees only the covariance, and needs N > d. `knn` is Kozachenko
    and Leonenko's nearest-neighbour estimator, which is biased unless N is much larger than 2^d."""

    def capturable(self) -> bool:
        return (
            self.entropy != "logdet"
        )  # A large pack's LU goes to MAGMA, which waits for the card.

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return _RegularisedLearner(network, self, d)

    def free_optimum(self, n: int) -> None:
        return None

    def conflicts(self, n: int, d: int) -> list[Problem]:
        if self.entropy == "knn" or n > d:
            return []
        cause = f"{n} samples have a singular covariance at d = {d}, so no logdet entropy"
        return [Problem("N", cause, "use N > d, or regularised.entropy: knn")]
