"""Where a loss puts one batch's free vectors, beside where theory puts them."""

from collections.abc import Sequence

import torch
from torch.nn.functional import normalize

from cltheory_core.analysers.base import Analyser, Findings
from cltheory_core.analysers.subject import Subject, Unavailable
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import COSINE, Law, Metric
from cltheory_core.notes import withheld
from cltheory_core.objectives.contrastive import Contrastive
from cltheory_core.part import register


@register
class FreeVectors(Analyser):
    """Compares the `table` encoder's vectors with the loss's exact optimum, on their one batch."""

    name = "free_vectors"
    of_each_tower = False
    metrics = (
        Metric(
            "table_loss",
            "The loss of the current vectors, in float64. Given for infonce and ntxent, and for "
            "clip and siglip at a fixed temperature.",
            Law("least_table_loss once d is large enough", given_by="least_table_loss"),
            headline=True,
            scale_set_by=("objective", "temperature", "N"),
        ),
        Metric(
            "least_table_loss",
            "The minimum of table_loss over all d. For a softmax loss, a regular simplex "
            "attains it, which needs d >= N - 1. For the sigmoid loss it needs d >= N.",
        ),
        Metric(
            "table_pair_cosine",
            "The mean cosine of a pair's two vectors, on paired data.",
            Law(
                "the value at the minimum of the loss, if d >= N", given_by="best_table_pair_cosine"
            ),
            headline=True,
            range=COSINE,
        ),
        Metric(
            "best_table_pair_cosine", "table_pair_cosine at the minimum of the loss.", range=COSINE
        ),
        Metric(
            "table_stranger_cosine",
            "The greatest cosine between the vectors of two different samples. In a regular "
            "simplex it is -1/(N - 1).",
            range=COSINE,
        ),
    )

    @classmethod
    def is_usual(cls, configs: Sequence[TrialConfig]) -> bool:
        return any(config.encoder.has_free_vectors for config in configs)

    def lacks(self, config: TrialConfig) -> str | None:
        return None if config.encoder.has_free_vectors else "the table encoder"

    def has_validation_data(self, config: TrialConfig) -> bool:
        return False

    def measure(self, subject: Subject) -> Findings:
        if (learner := subject.in_trial("the network").learner) is None:
            raise Unavailable("the network")
        objective, towers = subject.config.objective, learner.network.towers
        samples = torch.eye(n := subject.config.training.N, device=subject.device)
        u, v = (normalize(tower(samples).double(), dim=1) for tower in (towers[0], towers[-1]))
        values = {"table_stranger_cosine": float((u @ v.T - 3 * samples).max())}
        if objective.two_towers:
            values["table_pair_cosine"] = float((u * v).sum(dim=1).mean())
        if isinstance(objective, Contrastive) and (known := objective.free_optimum(n)):
            values |= {"table_loss": float(known.loss_of(u, v)), "least_table_loss": known.loss}
            if objective.two_towers:
                values["best_table_pair_cosine"] = known.pair_cosine
            return Findings(values)
        why = "it is given for infonce and ntxent, and for clip and siglip at a fixed temperature"
        return Findings(values, [withheld(why, "table_loss")])
