"""NT-Xent, the loss of SimCLR: Chen, Kornblith, Norouzi and Hinton, arXiv 2002.05709."""

import torch
from torch import Tensor

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.objectives.base import Learner
from cltheory_core.objectives.contrastive import (
    Contrastive,
    ContrastiveLearner,
    FreeOptimum,
    at_the_simplex,
)
from cltheory_core.objectives.tiles import partner_losses
from cltheory_core.part import register


def ntxent(u: Tensor, v: Tensor, temperature: Tensor | float) -> Tensor:
    """The mean over all 2N views w_i of logsumexp_{j != i}(w_i.w_j / t) - w_i.partner_i / t.

    `u` and `v` are unit vectors of shape (..., N, d), and the result has shape (...).
    """
    views, partners = torch.cat([u, v], dim=-2), torch.cat([v, u], dim=-2)
    return partner_losses(views / temperature, partners, own_offset=u.shape[-2]).mean(dim=-1)


@register
class NtXent(Contrastive):
    """SimCLR's loss: each of the batch's 2N views must identify its positive among the other 2N -
    1."""

    name = "ntxent"

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return ContrastiveLearner(network, ntxent, self.temperature)

    def free_optimum(self, n: int) -> FreeOptimum:
        return at_the_simplex(ntxent, n, self.temperature, negatives=2 * n - 2)
