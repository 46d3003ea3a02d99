"""Classification with labels, on the same encoders and views, for contrast."""

from __future__ import annotations

from torch import Tensor, nn

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.metrics import Metric
from cltheory_core.objectives.base import LOSS, Batch, Learner, Objective
from cltheory_core.registry import register

ACCURACY = Metric("train.accuracy", "Share of the training views that the classifier gets right.")


class _SupervisedLearner(Learner):
    def __init__(self, network: Network, d: int, classes: int) -> None:
        super().__init__(network)
        self.classifier = nn.Linear(d, classes)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        if batch.labels is None:
            raise ValueError("the supervised objective needs labelled data")
        logits, labels = self.classifier(self.embed(batch)), batch.labels.expand(2, -1)
        return {
            LOSS.name: -logits.log_softmax(dim=-1).gather(-1, labels[..., None]).mean(),
            ACCURACY.name: (logits.argmax(dim=-1) == labels).float().mean(),
        }


@register
class Supervised(Objective):
    """Cross-entropy of a linear classifier on the embedding, over both views of each sample."""

    name = "supervised"
    meaning_of_d = "the width of the layer under the classifier"
    meaning_of_n = "the number of samples in a batch, each seen in two views"
    curves = (LOSS, ACCURACY)

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return _SupervisedLearner(network, d, data.classes or 0)

    def needs(self, data: DataInfo) -> str | None:
        return None if data.classes else "labelled data"
