"""A scatter plot of the embedding, and whether its neighbours are the inputs'."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.analysers.base import Analyser, Findings
from cltheory_core.analysers.charting import rounded
from cltheory_core.analysers.subject import Subject, Unavailable, outputs
from cltheory_core.charts import Chart
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import ZERO_TO_ONE, Metric
from cltheory_core.notes import withheld
from cltheory_core.objectives.icon.objective import Icon
from cltheory_core.part import register

_MOST_POINTS = 2000


def scatter(z: Tensor, labels: Tensor | None) -> Chart:
    """In more than two dimensions, along the two principal axes."""
    z, flat = z.double().cpu(), z.shape[1] == 2
    if not flat:
        centred = z - z.mean(dim=0)
        z = centred @ torch.linalg.svd(centred, full_matrices=False).Vh[:2].T
    return Chart(
        title="Held-out embeddings",
        x_label="z1" if flat else "first principal axis",
        y_label="z2" if flat else "second principal axis",
        style="scatter",
        x=rounded(z[:, 0]),
        y=rounded(z[:, 1]),
        classes=None if labels is None else labels.tolist(),
    )


@register
class EmbeddingMap(Analyser):
    """A scatter plot of clean held-out samples' embeddings, coloured by class.

    It runs by default where d is 2 or the objective is icon, and reads at most 2,000 samples.
    """

    name = "embedding_map"
    metrics = (
        Metric(
            "trustworthiness",
            "How far neighbours in the embedding are neighbours among the inputs too, by rank "
            "(Venna and Kaski 2001). It is 1 at best, and about 0.5 by chance.",
            goal="maximize",
            range=ZERO_TO_ONE,
        ),
    )

    k: int = Field(10, ge=1, le=15)
    """Number of neighbours."""

    @classmethod
    def is_usual(cls, configs: Sequence[TrialConfig]) -> bool:
        embedded = [config for config in configs if not config.objective.d_is_data_dimension]
        return any(c.training.d == 2 or isinstance(c.objective, Icon) for c in embedded)

    def measure(self, subject: Subject) -> Findings:
        from sklearn.manifold import trustworthiness  # Slow to import, and needed only here.

        count = min(self.samples, _MOST_POINTS)
        z, labels = subject.labelled_embeddings(subject.scored, count)
        classes = labels if subject.config.dataset.info.classes else None
        findings = Findings(charts=[scatter(z, classes)])
        try:
            subject = subject.in_trial()
            standardise = subject.config.standardiser(subject.moments)
            chunks = subject.chunks(subject.scored, count, views=0)
            x = outputs(lambda some: standardise(some).flatten(1), chunks).x
        except Unavailable as reason:
            findings.notes.append(withheld(reason, "trustworthiness"))
            return findings
        inputs, embeddings = (rows.double().cpu().numpy() for rows in (x, z))
        findings.values["trustworthiness"] = trustworthiness(inputs, embeddings, n_neighbors=self.k)
        return findings
