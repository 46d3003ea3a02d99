"""Classification with labels, on the same encoders and views, for contrast."""

from pydantic import Field
from torch import Tensor, nn

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Network
from cltheory_core.encoders.deep_linear import linear_head
from cltheory_core.metrics import ZERO_TO_ONE, Metric
from cltheory_core.objectives.base import LOSS, Batch, Classifying, Learner, Objective
from cltheory_core.part import register
from cltheory_core.theory.layers import collapse_penalty

ACCURACY = Metric(
    "train.accuracy",
    "Share of the training views that the classifier gets right.",
    range=ZERO_TO_ONE,
)
PENALTY = Metric(
    "train.collapse_penalty", "The neural-collapse regulariser, where it has a weight."
)


class _SupervisedLearner(Classifying):
    def __init__(self, network: Network, d: int, classes: int, collapse_weight: float) -> None:
        super().__init__(network)
        self.classifier = linear_head(network, d, classes)
        self._collapse_weight = collapse_weight

    def linear_classifier(self) -> nn.Linear:
        return self.classifier

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        if batch.labels is None:
            raise ValueError("the supervised objective needs labelled data")
        z, labels = self.embed(batch), batch.labels.expand(2, -1)
        logits = self.classifier(z)
        curves = {
            LOSS.name: -logits.log_softmax(dim=-1).gather(-1, labels[..., None]).mean(),
            ACCURACY.name: (logits.argmax(dim=-1) == labels).float().mean(),
        }
        if self._collapse_weight:
            penalty = collapse_penalty(z.flatten(0, 1), labels.flatten(), logits.shape[-1])
            curves[LOSS.name] = curves[LOSS.name] + self._collapse_weight * penalty
            curves[PENALTY.name] = penalty.detach()
        return curves


@register
class Supervised(Objective):
    """Cross-entropy of a linear classifier on the embedding, over both views of each sample."""

    name = "supervised"
    couples_samples = False
    meaning_of_d = "the width of the layer under the classifier"
    meaning_of_n = "the number of samples in a batch, each seen in two views"
    curves = (LOSS, ACCURACY, PENALTY)
    sets_loss_scale = ("collapse_weight",)

    collapse_weight: float = Field(0.0, ge=0)
    """Weight of the neural-collapse regulariser. That is the fraction of z's scatter that lies
    within classes, plus the squared distance between the Gram matrices of the batch's class means
    and of a simplex."""

    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        return _SupervisedLearner(network, d, data.classes or 0, self.collapse_weight)

    def needs(self, data: DataInfo) -> str | None:
        return data.lack_of_labels()
