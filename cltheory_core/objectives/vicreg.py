"""VICReg: Bardes, Ponce and LeCun, arXiv 2105.04906."""

from __future__ import annotations

from pydantic import Field
from torch import Tensor

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.metrics import FROM_ZERO, Metric
from cltheory_core.objectives.base import LOSS, Batch, Cost, Learner
from cltheory_core.objectives.siamese import (
    INVARIANCE,
    REDUNDANCY,
    Siamese,
    off_diagonal_energy,
    view_curves,
)
from cltheory_core.part import register

SHORTFALL = Metric(
    "train.sd_shortfall", "How far the sd of z's coordinates lies under 1.", range=FROM_ZERO
)
_EPSILON = 1e-4


def vicreg_terms(z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Invariance, variance and covariance, of z with shape (2, N, d).

    They are scaled as in the authors' code, to which the weights 25, 25 and 1 belong: invariance is
    a mean over coordinates too, and variance a mean over the two views.
    """
    _, n, d = z.shape
    centred = z - z.mean(dim=1, keepdim=True)
    covariance = centred.mT @ centred / (n - 1)
    sd = (covariance.diagonal(dim1=1, dim2=2) + _EPSILON).sqrt()
    invariance = (z[0] - z[1]).square().mean()
    return invariance, (1 - sd).relu().mean(), off_diagonal_energy(covariance).sum() / d


class _VicRegLearner(Learner):
    def __init__(self, network: Network, options: VicReg) -> None:
        super().__init__(network)
        self._options = options

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        z, weights = self.embed(batch), self._options
        invariance, variance, covariance = vicreg_terms(z)
        return view_curves(z) | {
            LOSS.name: weights.invariance * invariance
            + weights.variance * variance
            + weights.covariance * covariance,
            INVARIANCE.name: invariance.detach(),
            SHORTFALL.name: variance.detach(),
            REDUNDANCY.name: covariance.detach(),
        }


@register
class VicReg(Siamese):
    """VICReg: two views' z agree, and z's coordinates are uncorrelated and keep an sd of 1."""

    name = "vicreg"
    sets_loss_scale = ("d", "invariance", "variance", "covariance")
    curves = (*Siamese.curves, INVARIANCE, SHORTFALL, REDUNDANCY)

    invariance: float = Field(25.0, ge=0)
    """Weight of the mean squared difference between two views."""
    variance: float = Field(25.0, ge=0)
    """Weight of the mean of max(0, 1 - sd) over the coordinates."""
    covariance: float = Field(1.0, ge=0)
    """Weight of the squared covariances off the diagonal, summed and divided by d."""

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return _VicRegLearner(network, self)

    def cost(self, n: int, d: int) -> Cost:
        return Cost(floats=8 * d**2, products=2 * n * d**2)
