"""Barlow Twins: Zbontar, Jing, Misra, LeCun and Deny, arXiv 2103.03230."""

from pydantic import Field
from torch import Tensor

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.objectives.base import Cost, Learner
from cltheory_core.objectives.siamese import (
    INVARIANCE,
    REDUNDANCY,
    RedundancyLearner,
    Siamese,
    off_diagonal_energy,
)
from cltheory_core.part import register

_EPSILON = 1e-5  # BatchNorm's, with which the authors standardise.


def barlow_terms(z: Tensor) -> tuple[Tensor, Tensor]:
    """sum_i (1 - C_ii)^2 and sum_{i != j} C_ij^2, for the correlation C between z[0] and z[1]."""
    centred = z - z.mean(dim=1, keepdim=True)
    first, second = centred / (centred.square().mean(dim=1, keepdim=True) + _EPSILON).sqrt()
    correlation = first.T @ second / len(first)
    return (1 - correlation.diagonal()).square().sum(), off_diagonal_energy(correlation)


@register
class BarlowTwins(Siamese):
    """Barlow Twins: drives the d x d cross-correlation of two views' z towards the identity."""

    name = "barlow_twins"
    sets_loss_scale = ("d", "redundancy")
    curves = (*Siamese.curves, INVARIANCE, REDUNDANCY)

    redundancy: float = Field(0.005, ge=0)
    """lambda, the weight of the squared correlations off the diagonal."""

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return RedundancyLearner(network, barlow_terms, self.redundancy)

    def cost(self, n: int, d: int) -> Cost:
        return Cost(floats=4 * d**2, products=n * d**2)
