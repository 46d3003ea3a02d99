"""MoCo: He, Fan, Wu, Xie and Girshick, arXiv 1911.05722."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from cltheory_core.data.base import DataInfo, Dataset
from cltheory_core.encoders.base import Network
from cltheory_core.objectives.base import LOSS, Batch, Cost, Learner
from cltheory_core.objectives.contrastive import Contrastive, ContrastiveLearner
from cltheory_core.objectives.siamese import MovingAverage, view_curves
from cltheory_core.objectives.tiles import LOGITS_PER_TILE, log_partitions
from cltheory_core.part import register
from cltheory_core.problems import Problem
from cltheory_core.training_options import Training

_LEAST_IN_A_GROUP = 8


def moco(queries: Tensor, keys: Tensor, queue: Tensor, temperature: Tensor | float) -> Tensor:
    """The cross-entropy of picking each query's key, against the queue. All are unit vectors."""
    anchors = queries / temperature
    positives = (anchors * keys).sum(dim=-1)
    return (torch.logaddexp(positives, log_partitions(anchors, queue)) - positives).mean()


class _MocoLearner(ContrastiveLearner):
    queue: Tensor

    def __init__(self, network: Network, d: int, options: Moco) -> None:
        super().__init__(network, moco, options.temperature)
        self.target = MovingAverage(network, options.target_momentum)
        self.register_buffer("queue", normalize(torch.randn(options.queue, d), dim=1))
        normalises = any(isinstance(m, nn.modules.batchnorm._BatchNorm) for m in network.modules())
        self._groups = options.groups if normalises else 1

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        first, second = batch.views
        groups = min(self._groups, max(2, len(first) // _LEAST_IN_A_GROUP), len(first) // 2)
        # The batch is in random order, so runs of queries and strides of keys are a shuffle.
        order = (torch.arange(len(first), device=first.device) % groups).argsort(stable=True)
        z = torch.stack(
            [
                _in_groups(self.network, first, groups),
                _in_groups(self.target.network, second[order], groups)[order.argsort()],
            ]
        )
        queries, keys = normalize(z, dim=-1)
        loss = self._loss(queries, keys.detach(), self.queue.clone(), self.temperature)
        if self.network.training:
            self.queue.copy_(torch.cat([keys.detach(), self.queue])[: len(self.queue)])
        return {LOSS.name: loss} | view_curves(z)

    def after_step(self) -> None:
        self.target.follow(self.network, progress=0)


def _in_groups(network: Network, x: Tensor, groups: int) -> Tensor:
    return torch.cat([network(group) for group in x.tensor_split(groups)])


@register
class Moco(Contrastive):
    """MoCo: each first view must identify its positive key among a queue of negative keys.

    The keys come from a moving average of the network. The queue holds the latest keys of earlier
    batches, so the number of negatives does not depend on N. It starts as random directions.
    """

    name = "moco"
    contrastive = couples_samples = False
    meaning_of_n = "the number of pairs of views in a batch. `moco.queue` counts the negatives"
    sets_loss_scale = ("queue", "target_momentum", "groups")

    queue: int = Field(4096, ge=1, le=1 << 20)
    """Number of negatives. The paper's ImageNet value is 65,536."""
    target_momentum: float = Field(0.99, ge=0, le=1)
    """The momentum of the key network's moving average. The paper's ImageNet value is 0.999."""
    groups: int = Field(8, ge=1, le=1024)
    """Shuffled BatchNorm: the batch is normalised in this many groups, and the keys are grouped
    differently from the queries. With 1, the batch statistics reveal the positive key. If a group
    would have under 8 samples, fewer groups are used, down to 2."""

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return _MocoLearner(network, d, self)

    def conflicts(self, n: int, d: int) -> list[Problem]:
        return [] if n >= 4 else [Problem("N", "moco needs two groups of two", "use at least 4")]

    def cautions(self, dataset: Dataset, training: Training) -> Iterable[str]:
        if 0 < (keys := training.N * training.steps) < 2 * self.queue:
            yield f"{keys:,} keys leave a queue of {self.queue:,} partly random for most steps"
        elif (size := dataset.info.train_size or training.train_size) and self.queue > size:
            longer = f"a queue of {self.queue:,} is longer than the {size:,} training samples"
            yield f"{longer}, so each sample is among its own negatives"

    def cost(self, n: int, d: int) -> Cost:
        floats = 3 * (min(n * self.queue, LOGITS_PER_TILE) + self.queue * d)
        return Cost(floats=floats, products=n * self.queue * d)
