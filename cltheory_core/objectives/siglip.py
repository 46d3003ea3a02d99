"""SigLIP: Zhai, Mustafa, Kolesnikov and Beyer, arXiv 2303.15343."""

from __future__ import annotations

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.metrics import Metric
from cltheory_core.objectives.base import LOSS, Batch, Learner
from cltheory_core.objectives.contrastive import FreeOptimum
from cltheory_core.objectives.siamese import view_curves
from cltheory_core.objectives.tiles import Reduction, by_rows
from cltheory_core.objectives.two_towers import TEMPERATURE, TowersLearner, TwoTowers
from cltheory_core.part import register
from cltheory_core.theory.batch import sigmoid_optimum

BIAS = Metric("train.sigmoid_bias", "The bias of the sigmoid loss's logits, which may be learned.")


class _Strangers(Reduction):
    """The sum of softplus over each row, but for its partner's."""

    def values(self, logits: Tensor, start: int) -> Tensor:
        return softplus(logits).sum(dim=-1)

    def slopes(self, logits: Tensor, start: int) -> Tensor:
        return logits.sigmoid()


def siglip(u: Tensor, v: Tensor, temperature: Tensor | float, bias: Tensor | float) -> Tensor:
    """sum_ij softplus(-y_ij (u_i.v_j / temperature + bias)) / N, for unit vectors (N, d).

    y is 1 on the diagonal and -1 off it.
    """
    ones = torch.ones_like(u[:, :1])  # With one more coordinate, a logit is an inner product.
    anchors, candidates = torch.cat([u / temperature, bias * ones], 1), torch.cat([v, ones], 1)
    partners = softplus(-(anchors * candidates).sum(dim=1))
    return (partners + by_rows(_Strangers(left_out=(0,)), anchors, candidates)).mean()


class _SigLipLearner(TowersLearner):
    def __init__(self, network: Network, options: SigLip) -> None:
        super().__init__(network, options.temperature, learned=options.learn_temperature)
        self.bias = nn.Parameter(torch.tensor(options.first_bias), options.learn_temperature)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        u, v = normalize(z := self.embed(batch), dim=-1)
        return view_curves(z) | {
            LOSS.name: siglip(u, v, self.temperature, self.bias),
            TEMPERATURE.name: self.temperature.detach(),
            BIAS.name: self.bias.detach().clone(),
        }


@register
class SigLip(TwoTowers):
    """SigLIP: a logistic loss that classifies each of the N x N pairs as positive or negative.

    A pair has one output from each of the two towers.

    The logit is cosine / temperature + bias. The bias is learned if the temperature is.
    """

    name = "siglip"
    curves = (*TwoTowers.curves, BIAS)
    sets_loss_scale = ("learn_temperature", "bias")

    temperature: float = Field(0.1, gt=0)
    """1/t, where t is the paper's scale. A learned temperature starts at this value."""
    bias: float | None = Field(None, ge=-1e6, le=1e6)
    """The bias of the logits, or its initial value if it is learned. The default is -1/temperature,
    which gives the paper's -10 at the default temperature."""

    @property
    def first_bias(self) -> float:
        return -1 / self.temperature if self.bias is None else self.bias

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return _SigLipLearner(network, self)

    def free_optimum(self, n: int) -> FreeOptimum | None:
        if self.learn_temperature:
            return None
        cosine, loss = sigmoid_optimum(n, 1 / self.temperature, self.first_bias)
        return FreeOptimum(
            loss, lambda u, v: siglip(u, v, self.temperature, self.first_bias), cosine
        )
