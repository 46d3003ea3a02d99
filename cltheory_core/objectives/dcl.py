"""Decoupled contrastive learning: Yeh et al., arXiv 2110.06848."""

import torch
from torch import Tensor

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.objectives.base import Learner
from cltheory_core.objectives.contrastive import Contrastive, ContrastiveLearner
from cltheory_core.objectives.tiles import log_partitions
from cltheory_core.part import register


def over_strangers(views: Tensor, scale: Tensor | float) -> Tensor:
    """log sum_j exp(scale w_i.w_j), over the 2N - 2 views of other samples. `views` is (2N, d)."""
    return log_partitions(scale * views, views, left_out=(0, len(views) // 2))


def dcl(u: Tensor, v: Tensor, temperature: Tensor | float) -> Tensor:
    """NT-Xent of unit vectors (N, d), with each view's partner left out of its denominator."""
    strangers = over_strangers(torch.cat([u, v]), 1 / temperature)
    return strangers.mean() - (u * v).sum(dim=-1).mean() / temperature


@register
class Dcl(Contrastive):
    """Decoupled contrastive learning: NT-Xent without the positive pair in its denominator.

    It is reported to help at a small N.
    """

    name = "dcl"

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return ContrastiveLearner(network, dcl, self.temperature)
