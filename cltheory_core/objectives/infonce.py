"""InfoNCE as in Betser, Gofer, Levi and Gilboa, arXiv 2602.24012."""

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


def infonce(u: Tensor, v: Tensor, temperature: Tensor | float) -> Tensor:
    """L_N = mean_i [logsumexp_j(u_i.v_j / temperature) - u_i.v_i / temperature], j over all N.

    `u` and `v` are unit vectors of shape (..., N, d), and the result has shape (...).
    """
    return partner_losses(u / temperature, v).mean(dim=-1)


@register
class InfoNce(Contrastive):
    """InfoNCE: each first view must identify its positive among the batch's N second views.

    The logits are cosine similarities. The loss runs in one direction, and its denominator includes
    the positive pair.
    """

    name = "infonce"

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return ContrastiveLearner(network, infonce, self.temperature)

    def free_optimum(self, n: int) -> FreeOptimum | None:
        return at_the_simplex(infonce, n, self.temperature, negatives=n - 1)
