"""The two terms of the population loss: alignment and uniformity."""

from __future__ import annotations

from torch import Tensor

from cltheory_core.analysers import partition
from cltheory_core.analysers.base import Analyser, Findings
from cltheory_core.analysers.subject import Subject
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import Law, Metric
from cltheory_core.registry import register
from cltheory_core.theory.gaussian import alignment_bound
from cltheory_core.theory.sphere import uniform_potential


def alignment(u: Tensor, v: Tensor) -> float:
    """E[u.v] over positive pairs."""
    return float((u * v).sum(dim=-1).double().mean())


def squared_mean_norm(u: Tensor, v: Tensor) -> float:
    """|E u|^2 without bias: the mean of u_i.v_j over different samples i and j."""
    n = len(u)
    all_pairs = float(u.double().sum(dim=0) @ v.double().sum(dim=0))
    return (all_pairs - n * alignment(u, v)) / (n * (n - 1))


def uniformity_potential(u: Tensor, v: Tensor, temperature: float) -> float | None:
    """Phi = E_u log E_v exp(u.v / temperature), or None if the samples are too few to tell."""
    return partition.mean_over_anchors(lambda anchors: anchors.log_partition, u, v, temperature)


@register
class Alignment(Analyser):
    """How close two views land, and how evenly the embedding covers the sphere."""

    name = "alignment"
    metrics = (
        Metric(
            "alignment",
            "E[u.v], the mean cosine between two views of a sample.",
            Law("at most eta2 + (1 - eta2)|E u|^2", bounded_by="alignment_bound"),
            headline=True,
        ),
        Metric(
            "alignment_bound",
            "eta2 + (1 - eta2)|E u|^2. Given only where eta2 is known: "
            "the Gaussian channel on gaussian data.",
        ),
        Metric(
            "uniformity_gap",
            "E_u log E_v exp(u.v / temperature), less its value on the uniform sphere. "
            "Its true value is never negative.",
            headline=True,
        ),
    )

    def lacks(self, config: TrialConfig) -> str | None:
        if "temperature" not in config.parameters:
            return "an objective with a temperature"
        return super().lacks(config)

    def measure(self, subject: Subject) -> Findings:
        config = subject.config
        u, v = subject.unit_pairs(self.samples)
        findings = Findings({"alignment": alignment(u, v)})
        if config.eta2 is not None:
            bound = alignment_bound(config.eta2, squared_mean_norm(u, v))
            findings.values["alignment_bound"] = bound
        potential = uniformity_potential(u, v, subject.temperature)
        if potential is None:
            findings.notes.append(f"uniformity_gap is withheld: {partition.TOO_FEW_NEIGHBOURS}")
        else:
            least = uniform_potential(config.training.d, subject.temperature)
            findings.values["uniformity_gap"] = potential - least
        return findings
