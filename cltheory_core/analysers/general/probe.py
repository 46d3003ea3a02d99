"""How useful the features are for telling classes apart."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from cltheory_core.analysers.base import Findings
from cltheory_core.analysers.second_dataset import Transferable
from cltheory_core.analysers.subject import Inputs, Subject, check_classes
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import ZERO_TO_ONE, Metric
from cltheory_core.part import register
from cltheory_core.passes import per_pass

_SIMILARITIES_PER_TILE = 1 << 22


def knn_predict(
    references: Tensor, labels: Tensor, queries: Tensor, k: int, temperature: float
) -> Tensor:
    """Each query's class by a vote of its k nearest references, weighted exp(cos / temperature)."""
    references, classes = normalize(references, dim=-1), int(labels.max()) + 1
    predictions, similarities = [], per_pass(_SIMILARITIES_PER_TILE, queries.device)
    for tile in normalize(queries, dim=-1).split(1 + similarities // len(references)):
        cosines, nearest = (tile @ references.T).topk(min(k, len(references)), dim=1)
        weights = (cosines / temperature).softmax(dim=1)
        votes = weights.new_zeros(len(tile), classes).scatter_add_(1, labels[nearest], weights)
        predictions.append(votes.argmax(dim=1))
    return torch.cat(predictions)


@register
class Probe(Transferable):
    """Classifies held-out samples from the encoder's features, before any projector.

    It is a k-nearest-neighbour classifier. The neighbours come from the whole training split, or
    from `samples` new samples of synthetic data.
    """

    name = "probe"
    metrics = (
        Metric(
            "knn_accuracy",
            "Fraction of held-out samples that a vote of their nearest neighbours gets right.",
            layer="features",
            headline=True,
            goal="maximize",
            range=ZERO_TO_ONE,
            is_share=True,
        ),
    )

    k: int = Field(20, ge=1)
    """Number of neighbours that vote."""
    vote_temperature: float = Field(0.07, ge=1e-6)
    """A neighbour's vote has the weight exp(cosine / vote_temperature)."""
    inputs: Inputs = "clean"
    """Classify clean samples, or augmented views."""

    def lacks_in(self, config: TrialConfig) -> str | None:
        if config.dataset.info.regression:
            return "classes, not a real target, which linear_probe takes"
        return super().lacks_in(config) if config.dataset.info.classes else "labelled data"

    def measure(self, subject: Subject) -> Findings:
        count = subject.config.dataset.info.train_size or self.samples
        references, labels = subject.features("train", count, self.inputs)
        queries, truth = subject.features(subject.scored, self.samples, self.inputs)
        if labels is None or truth is None:
            raise ValueError("the probe needs labelled data")
        notes = check_classes(subject, labels, truth)
        predicted = subject.for_all_blocks(
            (self, subject.scored),
            lambda: knn_predict(references, labels, queries, self.k, self.vote_temperature),
        )
        predicted = subject.kept(predicted, subject.scored, self.samples)
        return Findings({"knn_accuracy": int((predicted == truth).sum()) / len(truth)}, [*notes])
