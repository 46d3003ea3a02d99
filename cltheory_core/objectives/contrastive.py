"""What the objectives that contrast normalised views have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from cltheory_core.encoders.base import Network
from cltheory_core.metrics import Metric
from cltheory_core.objectives.base import LOSS, Batch, Learner, Objective

# An overflowing norm gives u = 0 and a finite loss. This curve exposes it.
EMBEDDING_NORM = Metric("train.embedding_norm", "Mean |z| of the training batches.")
ALIGNMENT = Metric("train.alignment", "Mean u.v of the training batches.")


class ContrastiveLearner(Learner):
    temperature: Tensor

    def __init__(
        self, network: Network, loss: Callable[[Tensor, Tensor, Tensor], Tensor], temperature: float
    ) -> None:
        super().__init__(network)
        self._loss = loss
        self.register_buffer("temperature", torch.tensor(temperature))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.curves(self.embed(batch))

    def curves(self, z: Tensor) -> dict[str, Tensor]:
        u, v = normalize(z, dim=-1)
        return {
            LOSS.name: self._loss(u, v, self.temperature),
            EMBEDDING_NORM.name: z.detach().norm(dim=-1).mean(),
            ALIGNMENT.name: (u.detach() * v.detach()).sum(dim=-1).mean(),
        }


class Contrastive(Objective):
    """An objective whose loss tends, as N grows, to alignment plus the uniformity potential."""

    meaning_of_d = "the dimension of the projector's output, which is then normalised"
    meaning_of_n = "the number of pairs of views in a batch"
    curves: ClassVar[tuple[Metric, ...]] = (LOSS, EMBEDDING_NORM, ALIGNMENT)
    varies_in_pack = frozenset({"temperature"})

    temperature: float = Field(0.5, gt=0)
    """Divides the cosine similarities."""
