"""Debiased contrastive learning: Chuang et al., arXiv 2007.00224.

Hardness is from Robinson, Chuang, Sra and Jegelka, arXiv 2010.04592.
"""

import functools
import math

import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.objectives.base import Learner
from cltheory_core.objectives.contrastive import Contrastive, ContrastiveLearner
from cltheory_core.objectives.dcl import over_strangers
from cltheory_core.part import register


def debiased(
    u: Tensor, v: Tensor, temperature: Tensor | float, prior: float, hardness: float
) -> Tensor:
    """The mean over all 2N views of log(1 + G / e^s+), for unit vectors (N, d).

    G = max((S - M prior e^s+) / (1 - prior), M e^(-1/temperature)), where S sums e^s over the
    M = 2N - 2 negatives, with weights of mean 1 that are in proportion to e^(hardness s).
    """
    views, m = torch.cat([u, v]), 2 * len(u) - 2
    positive = (u * v).sum(dim=-1).repeat(2) / temperature
    log_sum = over_strangers(views, (1 + hardness) / temperature)
    if hardness:
        log_sum = log_sum - over_strangers(views, hardness / temperature) + math.log(m)
    shift = torch.maximum(log_sum, positive).detach()  # So that a low temperature cannot overflow.
    own, others = (positive - shift).exp(), (log_sum - shift).exp()
    corrected = (others - m * prior * own) / (1 - prior)
    negatives = torch.maximum(corrected, m * (-1 / temperature - shift).exp())
    return ((own + negatives).log() + shift - positive).mean()


@register
class Debiased(Contrastive):
    """NT-Xent, corrected for the negatives that share the anchor's class. It uses no labels."""

    name = "debiased"
    contrastive = False
    sets_loss_scale = ("prior", "hardness")

    prior: float = Field(0.1, ge=0, lt=1)
    """The probability that a negative has the anchor's class. If this and `hardness` are both 0,
    the loss is NT-Xent."""
    hardness: float = Field(0.0, ge=0, le=100)
    """beta, the emphasis on hard negatives. A negative's weight is proportional to e^(beta cosine /
    temperature)."""

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        loss = functools.partial(debiased, prior=self.prior, hardness=self.hardness)
        return ContrastiveLearner(network, loss, self.temperature)
