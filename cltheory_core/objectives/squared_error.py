"""Supervised least squares, which learns the contexture of the labels."""

import torch
from torch import Tensor, nn

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.encoders.deep_linear import linear_head
from cltheory_core.objectives.base import LOSS, Batch, Classifying, Learner, Objective
from cltheory_core.part import register


class _SquaredErrorLearner(Classifying):
    def __init__(self, network: Network, d: int, classes: int | None) -> None:
        super().__init__(network)
        self.head, self._classes = linear_head(network, d, classes or 1), classes

    def linear_classifier(self) -> nn.Linear | None:
        return self.head if self._classes else None

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        if batch.labels is None:
            raise ValueError("the squared_error objective needs labelled data")
        targets = batch.labels[:, None]
        if self._classes:
            targets = (targets == torch.arange(self._classes, device=targets.device)).float()
        return {LOSS.name: (self.head(self.embed(batch)) - targets).square().sum(dim=-1).mean()}


@register
class SquaredError(Objective):
    """Squared error of a linear head on the embedding, against the one-hot class or a real target.

    It is taken over both views of each sample. A real target stays in its own units.
    """

    name = "squared_error"
    couples_samples = False
    of_contextures = True
    meaning_of_d = "the width of the layer under the linear head"
    meaning_of_n = "the number of samples in a batch, each seen in two views"

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return _SquaredErrorLearner(network, d, data.classes)

    def needs(self, data: DataInfo) -> str | None:
        return data.lack_of_labels(targets=True)
