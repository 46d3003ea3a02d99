"""What the objectives that contrast normalised views have in common."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from cltheory_core.encoders.base import Network
from cltheory_core.objectives.base import LOSS, Batch, Cost, Directional, Learner
from cltheory_core.objectives.siamese import Siamese, view_curves
from cltheory_core.objectives.tiles import LOGITS_PER_TILE
from cltheory_core.theory.batch import simplex_loss


class ContrastiveLearner(Learner):
    temperature: Tensor

    def __init__(self, network: Network, loss: Callable[..., Tensor], temperature: float) -> None:
        super().__init__(network)
        self._loss = loss
        self.register_buffer("temperature", torch.tensor(temperature))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.curves(self.embed(batch))

    def curves(self, z: Tensor) -> dict[str, Tensor]:
        u, v = normalize(z, dim=-1)
        return {LOSS.name: self._loss(u, v, self.temperature)} | view_curves(z)


class FreeOptimum(NamedTuple):
    """The best that one batch's free unit vectors can do, in any dimension."""

    loss: float
    loss_of: Callable[[Tensor, Tensor], Tensor]
    pair_cosine: float = 1


def at_the_simplex(
    loss: Callable[..., Tensor], n: int, temperature: float, negatives: int
) -> FreeOptimum:
    least = simplex_loss(n, temperature, negatives)
    return FreeOptimum(least, lambda u, v: loss(u, v, temperature))


class Contrastive(Siamese, Directional):
    """An objective whose loss tends, as N grows, to alignment plus the uniformity potential."""

    contrastive = True

    meaning_of_d = "the dimension of the projector's output, which is then normalised"
    varies_in_pack = frozenset({"temperature"})

    temperature: float = Field(0.5, gt=0)
    """Divides the cosine similarities."""

    def free_optimum(self, n: int) -> FreeOptimum | None:
        """Where theory knows it."""
        return None

    def cost(self, n: int, d: int) -> Cost:
        return Cost(floats=3 * min(n**2, LOGITS_PER_TILE), products=n**2 * d)
