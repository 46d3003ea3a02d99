"""The regularised objective of Betser, Gofer, Levi and Gilboa, arXiv 2602.24012."""

from __future__ import annotations

from typing import Literal

from pydantic import Field
from torch import Tensor

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.metrics import Metric
from cltheory_core.objectives.base import LOSS, Learner
from cltheory_core.objectives.contrastive import ContrastiveLearner
from cltheory_core.objectives.entropy import knn_entropy, logdet_entropy
from cltheory_core.objectives.infonce import InfoNce, infonce
from cltheory_core.problems import Problem
from cltheory_core.registry import register

INFONCE = Metric("train.infonce", "The InfoNCE term of the regularised loss.")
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
    """InfoNCE + beta (lambda E|z|^2 - H(z)). The added term is least at z ~ N(0, I / 2 lambda)."""

    name = "regularised"
    sets_loss_scale = ("d", "beta", "norm_weight")
    curves = (*InfoNce.curves, INFONCE, ENTROPY)

    beta: float | None = Field(None, ge=0)
    """Weight of the added term. Left out: 1/d."""
    norm_weight: float = Field(0.5, gt=0)
    """lambda, the weight of E|z|^2."""
    entropy: Literal["logdet", "knn"] = "logdet"
    """The estimate of H(z). `logdet` sees only the covariance, and needs N > d. `knn` is
    Kozachenko and Leonenko's, from nearest neighbours, which is biased unless N dwarfs 2^d."""

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return _RegularisedLearner(network, self, d)

    def conflicts(self, n: int, d: int) -> list[Problem]:
        if self.entropy == "knn" or n > d:
            return []
        cause = f"{n} samples have a singular covariance at d = {d}, so no logdet entropy"
        return [Problem("N", cause, "use N > d, or regularised.entropy: knn")]
