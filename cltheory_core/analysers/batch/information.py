"""InfoNCE as an estimate of mutual information: Poole et al., arXiv 1905.06922."""

import math

import torch
from torch import Tensor

from cltheory_core.analysers.base import Analyser, Findings
from cltheory_core.analysers.subject import Subject, TrialSubject, Unmeasurable
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import FROM_ZERO, TASK, Law, Metric
from cltheory_core.objectives.contrastive import Contrastive
from cltheory_core.objectives.tiles import LOGITS_PER_TILE, partner_losses
from cltheory_core.objectives.two_towers import TowersLearner
from cltheory_core.part import register
from cltheory_core.theory.batch import density_ratio_critic, gaussian_information


def mi_estimate(anchors: Tensor, candidates: Tensor, n: int) -> float:
    """log n less InfoNCE, over all whole batches of n. A logit is the product of two rows."""
    whole, at_once = len(anchors) // n * n, max(1, LOGITS_PER_TILE // n**2)
    sides = (rows[:whole].unflatten(0, (-1, n)).split(at_once) for rows in (anchors, candidates))
    return math.log(n) - float(torch.cat([*map(partner_losses, *sides)]).double().mean())


@register
class Information(Analyser):
    """InfoNCE's lower bound on the mutual information between two views, or two sides of a pair.

    It is measured on held-out batches of the trial's own N, at its own or learned temperature.
    """

    name = "information"
    of_each_tower = False
    metrics = (
        Metric(
            "mi_estimate",
            "log N - L_N, in nats, where L_N is InfoNCE in one direction. It is a lower bound on "
            "the mutual information.",
            Law("at most log N, and at most the mutual information", given_by="mi_ceiling"),
            headline=True,
            goal="maximize",
            scale_set_by=("N", *TASK),
        ),
        Metric(
            "mi_ceiling",
            "The smaller of log N and the mutual information, or log N where that is unknown.",
            range=FROM_ZERO,
        ),
        Metric(
            "mutual_information",
            "The true mutual information, in nats. Given only where it is known: on "
            "paired_gaussian, and for the Gaussian channel on gaussian data.",
            range=FROM_ZERO,
        ),
        Metric(
            "best_mi_estimate",
            "mi_estimate of the same batches under the best critic, which is the true density "
            "ratio. Given only where the mutual information is known.",
        ),
    )

    def lacks(self, config: TrialConfig) -> str | None:
        if not isinstance(config.objective, Contrastive):
            return "an objective that contrasts cosines"
        return super().lacks(config) or self.lacks_batches(config, 2, config.training.N)

    def measure(self, subject: Subject) -> Findings:
        (u, v), n = subject.unit_partners(self.samples), subject.config.training.N
        if len(u) < n:
            raise Unmeasurable(f"{len(u)} samples fill no batch of N = {n}")
        temperature = subject.config.objective.model_dump()["temperature"]
        learner = subject.in_trial().learner if subject.config.objective.two_towers else None
        if isinstance(learner, TowersLearner):
            temperature = learner.temperature
        values = {"mi_estimate": mi_estimate(u / temperature, v, n), "mi_ceiling": math.log(n)}
        return Findings(
            values | (self._of_the_law(subject) if isinstance(subject, TrialSubject) else {})
        )

    def _of_the_law(self, subject: TrialSubject) -> dict[str, float]:
        config, correlations = subject.config, subject.config.correlations
        if correlations is None or math.isinf(information := gaussian_information(correlations)):
            return {}
        if widths := config.dataset.info.widths:
            sides = subject.inputs(self.samples).split_with_sizes([*widths], dim=1)
        else:
            sides = subject.inputs(self.samples, views=2).unflatten(0, (-1, 2)).unbind(1)
        x, y = (side[:, : len(correlations)] for side in sides)
        critic = density_ratio_critic(x, y, torch.tensor(correlations).to(x))
        return {
            "mutual_information": information,
            "mi_ceiling": min(information, math.log(config.training.N)),
            "best_mi_estimate": mi_estimate(*critic, config.training.N),
        }
