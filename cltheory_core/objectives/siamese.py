"""What the objectives that compare two views' embeddings have in common."""

import copy
import math
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from cltheory_core.encoders.base import Network
from cltheory_core.metrics import COSINE, FROM_ZERO, TASK, Metric
from cltheory_core.objectives.base import LOSS, Batch, Learner, Objective, embed_views

# An overflowing norm gives u = 0 and a finite loss. This curve exposes it.
EMBEDDING_NORM = Metric(
    "train.embedding_norm", "Mean |z| of the training batches.", range=FROM_ZERO
)
ALIGNMENT = Metric(
    "train.alignment", "Mean u.v of the training batches.", range=COSINE, scale_set_by=TASK
)
INVARIANCE = Metric("train.invariance", "The term of the loss that draws two views together.")
REDUNDANCY = Metric(
    "train.redundancy", "The term of the loss that decorrelates z's coordinates.", range=FROM_ZERO
)


class Siamese(Objective):
    """An objective on the embeddings of two views, with no labels."""

    meaning_of_d = "the dimension of the projector's output"
    meaning_of_n = "the number of pairs of views in a batch"
    curves: ClassVar[tuple[Metric, ...]] = (LOSS, EMBEDDING_NORM, ALIGNMENT)


def view_curves(z: Tensor) -> dict[str, Tensor]:
    """The curves that every such objective logs, from z of shape (views, N, d)."""
    u, v = normalize(z[:2].detach(), dim=-1)
    return {
        EMBEDDING_NORM.name: z.detach().norm(dim=-1).mean(),
        ALIGNMENT.name: (u * v).sum(dim=-1).mean(),
    }


def off_diagonal_energy(matrix: Tensor) -> Tensor:
    """The sum of the squares off the diagonal, of (..., d, d)."""
    off = matrix - matrix.diagonal(dim1=-2, dim2=-1).diag_embed()
    return off.square().sum(dim=(-2, -1))


class MovingAverage(nn.Module):
    """A copy of a network that trails it. Like the network, it normalises by each batch."""

    def __init__(self, network: Network, momentum: float) -> None:
        super().__init__()
        self.network, self._momentum = copy.deepcopy(network).requires_grad_(False), momentum

    def forward(self, batch: Batch) -> Tensor:
        """Its z of the views of full size: (2, N, d)."""
        return embed_views(self.network, batch.views)

    def share(self, progress: float) -> float:
        """1 - momentum, which falls to 0 along half a cosine as `progress` goes from 0 to 1."""
        return (1 - self._momentum) * (1 + math.cos(math.pi * progress)) / 2

    def follow(self, network: Network, progress: float) -> None:
        weights: list[Tensor] = [*network.parameters()]
        if weights:
            torch._foreach_lerp_([*self.network.parameters()], weights, self.share(progress))


class RedundancyLearner(Learner):
    """Its loss is invariance + weight x redundancy, which `terms` gives from z (2, N, d)."""

    def __init__(
        self, network: Network, terms: Callable[[Tensor], tuple[Tensor, Tensor]], weight: float
    ) -> None:
        super().__init__(network)
        self._terms, self._weight = terms, weight

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        z = self.embed(batch)
        invariance, redundancy = self._terms(z)
        return view_curves(z) | {
            LOSS.name: invariance + self._weight * redundancy,
            INVARIANCE.name: invariance.detach(),
            REDUNDANCY.name: redundancy.detach(),
        }
