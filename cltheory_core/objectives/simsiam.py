"""SimSiam: Chen and He, arXiv 2011.10566."""

from __future__ import annotations

from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.encoders.projector import batch_norm_mlp
from cltheory_core.objectives.base import LOSS, Batch, Directional, Learner
from cltheory_core.objectives.siamese import Siamese, view_curves
from cltheory_core.part import register
from cltheory_core.precision import run_layers


def crossed_cosine(predictions: Tensor, targets: Tensor) -> Tensor:
    """The mean cosine of each view's prediction with the other view's target. Both: (2, N, d)."""
    return (normalize(predictions, dim=-1) * normalize(targets.flip(0), dim=-1)).sum(dim=-1).mean()


class PredictingLearner(Learner):
    def __init__(self, network: Network, d: int, width: int) -> None:
        super().__init__(network)
        self.predictor = batch_norm_mlp(d, width, d)

    def predict(self, z: Tensor) -> Tensor:
        return run_layers(self.predictor, z.flatten(0, 1)).view_as(z)


class _SimSiamLearner(PredictingLearner):
    def __init__(self, network: Network, d: int, options: SimSiam) -> None:
        super().__init__(network, d, options.predictor_width or max(2, d // 4))
        self._stop_gradient = options.stop_gradient

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        z = self.embed(batch)
        loss = -crossed_cosine(self.predict(z), z.detach() if self._stop_gradient else z)
        return {LOSS.name: loss} | view_curves(z)


@register
class SimSiam(Siamese, Directional):
    """SimSiam: a predictor maps each view's z to the other view's z, which gets no gradient.

    The loss is minus the cosine of prediction and target, averaged over both directions.
    """

    name = "simsiam"
    couples_samples = False

    predictor_width: int | None = Field(None, ge=1, le=65536)
    """Units in the predictor's one hidden layer, which has BatchNorm. The default is d/4."""
    stop_gradient: bool = True
    """Whether the target gets no gradient. False is the paper's ablation, which collapses."""

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return _SimSiamLearner(network, d, self)
