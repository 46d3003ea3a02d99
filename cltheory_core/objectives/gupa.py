"""Objectives on an embedding of unit total power: Torralba and Weiss, arXiv 2607.07470."""

import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.objectives.base import LOSS, Cost, Learner
from cltheory_core.objectives.contrastive import ContrastiveLearner
from cltheory_core.objectives.siamese import Siamese, view_curves
from cltheory_core.objectives.tiles import LOGITS_PER_TILE, partner_losses
from cltheory_core.part import register
from cltheory_core.theory.gupa import gupa_loss, unit_power


def gupa(y: Tensor, temperature: Tensor | float) -> Tensor:
    """Of y with shape (2, N, d), centred and of unit power. Both views make up the covariance."""
    both = y.flatten(0, 1).double()  # A small temperature is under float32's rounding of S.
    difference = (y[0] - y[1]).square().sum(dim=-1).mean()
    return gupa_loss(difference, both.T @ both / len(both), temperature).to(y.dtype)


def euclidean_infonce(y: Tensor, temperature: Tensor | float) -> Tensor:
    """mean_i [logsumexp_j(-t|y_i - y'_j|^2) + t|y_i - y'_i|^2], with t = 1/(2 temperature)."""
    first, second = y
    # |y_i|^2 is the same for every j, so cancels. The rest is one inner product.
    anchors = torch.cat([first, torch.ones_like(first[:, :1])], dim=1) / temperature
    candidates = torch.cat([second, -second.square().sum(dim=1, keepdim=True) / 2], dim=1)
    return partner_losses(anchors, candidates).mean()


class _UnitPowerLearner(ContrastiveLearner):
    def curves(self, z: Tensor) -> dict[str, Tensor]:
        return {LOSS.name: self._loss(unit_power(z), self.temperature)} | view_curves(z)


class UnitPower(Siamese):
    """An objective on y: the batch's embeddings, centred and scaled to a total variance of 1."""

    meaning_of_d = (
        "the dimension of the projector's output, which is then scaled to a total variance of 1"
    )
    varies_in_pack = frozenset({"temperature"})

    temperature: float = Field(0.05, gt=0)
    """The temperature eps. The similarity of two embeddings is -|y - y'|^2 / (2 eps)."""


@register
class Gupa(UnitPower):
    """Gaussian uniformity plus alignment: InfoNCE's large-N limit for a Gaussian embedding.

    With y centred and tr S = 1 for its covariance S, the loss is E|y - y'|^2 / (2 eps) - 1/2
    logdet(S + eps I) - 1/2 tr(S (S + eps I)^-1).
    """

    name = "gupa"
    sets_loss_scale = ("d",)

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return _UnitPowerLearner(network, gupa, self.temperature)

    def cost(self, n: int, d: int) -> Cost:
        return Cost(floats=16 * d**2 + 16 * n * d, products=4 * n * d**2 + 2 * d**3)


@register
class EuclideanInfoNce(UnitPower):
    """InfoNCE with the similarity -|y - y'|^2 / (2 eps), on a standardised embedding y.

    y is z after centring and scaling to a total variance of 1. `gupa` approximates this loss.
    """

    name = "euclidean_infonce"

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return _UnitPowerLearner(network, euclidean_infonce, self.temperature)

    def cost(self, n: int, d: int) -> Cost:
        return Cost(floats=3 * min(n**2, LOGITS_PER_TILE), products=n**2 * d)
