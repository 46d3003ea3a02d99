"""The two terms of the population loss: alignment and uniformity."""

import scipy
from pydantic import Field
from torch import Tensor

from cltheory_core.analysers.base import Analyser, Findings
from cltheory_core.analysers.charting import histogram
from cltheory_core.analysers.infonce._partition import TOO_FEW_NEIGHBOURS, mean_over_anchors
from cltheory_core.analysers.subject import Subject, Unavailable, directions, dropped_note
from cltheory_core.charts import Chart
from cltheory_core.metrics import COSINE, FROM_ZERO, TASK, Law, Metric
from cltheory_core.notes import withheld
from cltheory_core.part import register
from cltheory_core.theory.infonce import alignment_bound, uniform_potential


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
    return mean_over_anchors(lambda anchors: anchors.log_partition, u, v, temperature)


@register
class Alignment(Analyser):
    """How close the embeddings of two views are, and how evenly the embedding covers the sphere."""

    name = "alignment"
    compares_views = suits_towers = True
    metrics = (
        Metric(
            "alignment",
            "E[u.v], the mean cosine between two views of a sample.",
            Law(
                "at most eta2 + (1 - eta2)|E u|^2, so the untrained control has a bound of its own",
                given_by="alignment_bound",
            ),
            headline=True,
            goal="maximize",
            range=COSINE,
            scale_set_by=TASK,
        ),
        Metric(
            "alignment_bound",
            "eta2 + (1 - eta2)|E u|^2. Given only where eta2 is known: "
            "the Gaussian channel on gaussian data.",
            range=COSINE,
        ),
        Metric(
            "uniformity_gap",
            "E_u log E_v exp(u.v / temperature), minus its value on the uniform sphere. Its "
            "true value is never negative.",
            headline=True,
            goal="minimize",
            range=FROM_ZERO,
            scale_set_by=("temperature", "d"),
        ),
        Metric(
            "population_loss",
            "L, the limit of L_N - log N: -E[u.v] / temperature + E_u log E_v exp(u.v / "
            "temperature).",
            goal="minimize",
            scale_set_by=("temperature", *TASK),
        ),
        Metric(
            "excess_loss",
            "population_loss minus that of the same seed trained at the largest N that was run. "
            "Scaling queries compute it, so no trial stores it.",
            Law("falls at least as fast as N^-1/2", {"N": -0.5}),
            scale_set_by=("temperature", *TASK),
        ),
    )

    fallback_temperature: float = Field(0.5, gt=0)
    """The temperature to measure at, for an objective that has none."""

    def measure(self, subject: Subject) -> Findings:
        config, d = subject.config, subject.config.training.d
        in_use = config.objective.model_dump(exclude=config.objective.idle())
        temperature = in_use.get("temperature", self.fallback_temperature)
        z, findings = subject.embeddings(self.samples, "augmented"), Findings()
        try:
            u, v = subject.unit_pairs(self.samples)
        except Unavailable as reason:
            u = v = directions(z)  # Uniformity sets a sample only against others.
            if not config.objective.two_towers:  # Their pairs are the retrieval analyser's.
                findings.notes.append(withheld(reason, "alignment", "population_loss"))
        else:
            findings.values["alignment"] = alignment(u, v)
            findings.charts += [histogram((u * v).sum(dim=-1), "Two views of one sample", "cosine")]
        findings.charts.append(_strangers(u, v))
        findings.notes += dropped_note(len(z), len(u))
        if config.eta2 is not None:
            bound = alignment_bound(config.eta2, squared_mean_norm(u, v))
            findings.values["alignment_bound"] = bound
        if (potential := uniformity_potential(u, v, temperature)) is None:
            findings.notes.append(withheld(TOO_FEW_NEIGHBOURS, "uniformity_gap", "population_loss"))
            return findings
        findings.values["uniformity_gap"] = potential - uniform_potential(d, temperature)
        if (aligned := findings.values.get("alignment")) is not None:
            findings.values["population_loss"] = potential - aligned / temperature
        return findings


def _strangers(u: Tensor, v: Tensor) -> Chart:
    half = (u.shape[1] - 1) / 2
    uniform = ("uniform sphere", scipy.stats.beta(half, half, loc=-1, scale=2).cdf)
    return histogram((u * v.roll(1, 0)).sum(dim=-1), "Two different samples", "cosine", uniform)
