"""BYOL: Grill et al., arXiv 2006.07733."""

from __future__ import annotations

from pydantic import Field
from torch import Tensor

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.objectives.base import LOSS, Batch, Directional, Learner
from cltheory_core.objectives.siamese import MovingAverage, Siamese, view_curves
from cltheory_core.objectives.simsiam import PredictingLearner, crossed_cosine
from cltheory_core.part import register


class _ByolLearner(PredictingLearner):
    def __init__(self, network: Network, d: int, options: Byol) -> None:
        super().__init__(network, d, options.predictor_width)
        self.target = MovingAverage(network, options.target_momentum)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        z = self.embed(batch)
        loss = 2 * (2 - 2 * crossed_cosine(self.predict(z), self.target(batch)))
        return {LOSS.name: loss} | view_curves(z)

    def after_step(self) -> None:
        self.target.follow(self.network, self.progress)


@register
class Byol(Siamese, Directional):
    """BYOL: a predictor maps each view's z to a target network's z of the other view.

    The target network is a moving average of the trained one. The loss is the squared distance
    between the normalised prediction and target, summed over both directions.
    """

    name = "byol"
    couples_samples = False

    predictor_width: int = Field(512, ge=1, le=65536)
    """Units in the predictor's one hidden layer, which has BatchNorm. The paper's ImageNet value is
    4,096."""
    target_momentum: float = Field(0.99, ge=0, le=1)
    """The momentum of the target's moving average at the first step. It rises to 1 along a cosine.
    The paper's value for 1,000 epochs of ImageNet is 0.996."""

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return _ByolLearner(network, d, self)
