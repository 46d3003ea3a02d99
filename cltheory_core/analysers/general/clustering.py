"""How well clusters that were found without labels match the classes."""

import warnings
from collections.abc import Sequence

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn.functional import normalize

from cltheory_core.analysers.base import Analyser, Findings
from cltheory_core.analysers.subject import Subject, Unmeasurable
from cltheory_core.config import TrialConfig
from cltheory_core.data.arrays import Array
from cltheory_core.metrics import FROM_ZERO, ZERO_TO_ONE, Metric
from cltheory_core.objectives.base import Directional, Objective
from cltheory_core.objectives.icon.objective import Icon
from cltheory_core.part import register

_STARTS = 10


def matched_accuracy(clusters: Array, labels: Array) -> float:
    """Under the best one-to-one matching. A cluster that is left over counts as wrong."""
    counts = np.zeros((clusters.max() + 1, labels.max() + 1))
    np.add.at(counts, (clusters, labels), 1)
    matched = scipy.optimize.linear_sum_assignment(counts, maximize=True)
    return float(counts[matched].sum() / len(labels))


def k_means(fitted: Tensor, scored: Tensor, count: int) -> Array:
    from sklearn.cluster import KMeans  # Slow to import, and needed only here.
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():  # Of a collapse, which clusters_used shows.
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = KMeans(min(count, len(fitted)), n_init=_STARTS, random_state=0)
        model.fit(fitted.double().cpu().numpy())
    clusters: Array = model.predict(scored.double().cpu().numpy())
    return clusters


def _shapes_directions(objective: Objective) -> bool:
    return isinstance(objective, Directional) and objective.compares_cosines()


@register
class Clustering(Analyser):
    """Compares the clusters of clean held-out samples with their classes.

    A clustering objective supplies its own clusters. Otherwise they come from k-means on the
    training samples' embeddings, with as many clusters as there are classes. If the loss uses
    cosine similarity, the embeddings are normalised first.
    """

    name = "clustering"
    metrics = (
        Metric(
            "matched_accuracy",
            "Fraction of samples in the right cluster, under the best one-to-one matching of "
            "clusters to classes. Chance is a little over the largest class's fraction of the "
            "samples.",
            headline=True,
            goal="maximize",
            range=ZERO_TO_ONE,
            is_share=True,
        ),
        Metric(
            "nmi",
            "Mutual information of cluster and class, divided by the mean of their entropies.",
            headline=True,
            goal="maximize",
            range=ZERO_TO_ONE,
        ),
        Metric("clusters_used", "The number of clusters that hold a sample.", range=FROM_ZERO),
    )

    @classmethod
    def is_usual(cls, configs: Sequence[TrialConfig]) -> bool:
        return any(isinstance(c.objective, Icon) and c.objective.clusters for c in configs)

    def lacks(self, config: TrialConfig) -> str | None:
        return super().lacks(config) if config.dataset.info.classes else "labelled data"

    def measure(self, subject: Subject) -> Findings:
        from sklearn.metrics import normalized_mutual_info_score

        z, labels = subject.labelled_embeddings(subject.scored, self.samples)
        if labels is None:
            raise Unmeasurable("there are no labels")
        if labels.min() == labels.max():
            raise Unmeasurable("the held-out samples are all of one class")
        objective, classes = subject.config.objective, subject.config.dataset.info.classes or 0
        if isinstance(objective, Icon) and objective.clusters and subject.is_whole_network:
            clusters = z.argmax(dim=1).cpu().numpy()
        else:
            fitted = subject.labelled_embeddings("train", self.samples).x
            if subject.is_whole_network and _shapes_directions(objective):
                fitted, z = normalize(fitted), normalize(z)
            found = subject.for_all_blocks(
                (self, subject.scored),
                lambda: torch.from_numpy(k_means(fitted, z, classes)).to(z.device),
            )
            clusters = subject.kept(found, subject.scored, self.samples).cpu().numpy()
        truth = labels.cpu().numpy()
        values = {
            "matched_accuracy": matched_accuracy(clusters, truth),
            "nmi": normalized_mutual_info_score(truth, clusters),
            "clusters_used": len(np.unique(clusters)),
        }
        return Findings(values)
