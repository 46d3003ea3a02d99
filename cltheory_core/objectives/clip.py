"""CLIP: Radford et al., arXiv 2103.00020."""

import math

from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.objectives.base import LOSS, Batch, Learner
from cltheory_core.objectives.contrastive import FreeOptimum, at_the_simplex
from cltheory_core.objectives.infonce import infonce
from cltheory_core.objectives.siamese import view_curves
from cltheory_core.objectives.two_towers import TEMPERATURE, TowersLearner, TwoTowers
from cltheory_core.part import register
from cltheory_core.problems import Problem

_MOST_SCALE = 100


def clip(u: Tensor, v: Tensor, temperature: Tensor | float) -> Tensor:
    """The mean of InfoNCE's two directions, for unit vectors (N, d)."""
    return (infonce(u, v, temperature) + infonce(v, u, temperature)) / 2


class _ClipLearner(TowersLearner):
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        u, v = normalize(z := self.embed(batch), dim=-1)
        loss = clip(u, v, self.temperature)
        return {LOSS.name: loss, TEMPERATURE.name: self.temperature.detach()} | view_curves(z)


class _CappedLearner(_ClipLearner):
    def after_step(self) -> None:
        self.log_scale.clamp_(max=math.log(_MOST_SCALE))


@register
class Clip(TwoTowers):
    """CLIP: symmetric InfoNCE between the two sides of paired data, with a network for each
    side."""

    name = "clip"
    sets_loss_scale = ("learn_temperature",)

    temperature: float = Field(0.07, gt=0)
    """Divides the cosine similarities. A learned temperature starts at this value, and stays at or
    above 0.01."""

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        learner = _CappedLearner if self.learn_temperature else _ClipLearner
        return learner(network, self.temperature, learned=self.learn_temperature)

    def free_optimum(self, n: int) -> FreeOptimum | None:
        return None if self.learn_temperature else at_the_simplex(clip, n, self.temperature, n - 1)

    def conflicts(self, n: int, d: int) -> list[Problem]:
        if not self.learn_temperature or self.temperature >= 1 / _MOST_SCALE:
            return []
        fix = "raise it, or set clip.learn_temperature: false"
        return [Problem("temperature", "a learned one stays at or above 0.01", fix)]
