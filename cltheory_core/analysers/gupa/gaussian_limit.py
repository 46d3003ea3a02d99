"""How far InfoNCE's large-N limit lies from GUPA's formula for it."""

import math

import torch
from torch import Tensor

from cltheory_core.analysers.base import Findings
from cltheory_core.analysers.gupa._shared import GupaAnalyser, eps_of, lacks_unit_power
from cltheory_core.analysers.subject import Subject, Unmeasurable
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import Law, Metric
from cltheory_core.objectives.gupa import gupa
from cltheory_core.objectives.tiles import row_tiles
from cltheory_core.part import register
from cltheory_core.streams import normal, stream
from cltheory_core.theory.gupa import unit_power

_WIDEST = 4096


def infonce_excess(y: Tensor, eps: float) -> float:
    """InfoNCE's limit less GUPA's loss and its constant, for y (2, n, d) of unit power.

    Each first view is held against the n - 1 second views of other samples.
    """
    (first, second), (_, n, d) = y, y.shape
    halves, partitions = y.square().sum(dim=-1) / 2, y.new_empty(n)
    for start, tile in row_tiles(first, first):
        logits = (tile @ second.T - halves[1]) / eps
        logits.diagonal(start).fill_(-torch.inf)
        partitions[start : start + len(tile)] = logits.logsumexp(dim=1)
    uniformity = (partitions - halves[0] / eps).double().mean() - math.log(n - 1)
    alignment = (first - second).double().square().sum(dim=1).mean() / (2 * eps)
    return float(alignment + uniformity - gupa(y.double(), eps)) - d / 2 * math.log(eps)


@register
class GaussianLimit(GupaAnalyser):
    """Compares Euclidean InfoNCE at a large N with GUPA, on the same augmented held-out pairs.

    They are equal for a Gaussian embedding, up to GUPA's constant (d/2) log eps.
    """

    name = "gaussian_limit"
    metrics = (
        Metric(
            "infonce_excess",
            "InfoNCE's large-N limit minus GUPA's loss and its constant, in nats.",
            Law("0 for a Gaussian, apart from the estimate's bias", given_by="null_infonce_excess"),
            tends_to_zero=True,
        ),
        Metric(
            "null_infonce_excess",
            "infonce_excess of the same number of Gaussian samples with the same covariance. A "
            "finite pool of negatives makes it negative, the more so at a low temperature and a "
            "large d.",
            tends_to_zero=True,
        ),
    )

    def lacks(self, config: TrialConfig) -> str | None:
        if lack := lacks_unit_power(config):
            return lack
        return (
            f"a d of at most {_WIDEST:,}" if config.training.d > _WIDEST else super().lacks(config)
        )

    def measure(self, subject: Subject) -> Findings:
        eps = eps_of(subject.config)
        y = unit_power(subject.embedded_pairs(self.samples).transpose(0, 1).double())
        if not y.isfinite().all():
            raise Unmeasurable("the embedding is constant")
        both = y.flatten(0, 1)
        sds = torch.linalg.eigvalsh(both.T @ both / len(both)).clamp(min=0).sqrt()
        gaussian = normal(stream(subject.config.seed, "analysis", subject.device), *y.shape) * sds
        excess, null = (infonce_excess(one.float(), eps) for one in (y, unit_power(gaussian)))
        return Findings({"infonce_excess": excess, "null_infonce_excess": null})
