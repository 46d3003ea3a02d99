"""How much of a view its sample explains, for any data and augmentation."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d, adaptive_avg_pool2d, normalize

from cltheory_core.analysers.alignment import squared_mean_norm
from cltheory_core.analysers.base import Analyser, Findings
from cltheory_core.analysers.maximal_correlation import best_critic, view_correlation
from cltheory_core.analysers.subject import LEAST_SAMPLES, Subject, Unmeasurable, outputs
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Split
from cltheory_core.metrics import Metric
from cltheory_core.registry import register
from cltheory_core.theory.gaussian import alignment_bound

_WIDEST, _LONGEST_SIDE = 1024, 8


@register
class Eta2(Analyser):
    """Estimates eta2 with a critic: the function of a view that changes least between views.

    The critic sees the input and the encoder's output. It is fitted on training samples, chosen on
    validation samples and scored on test ones, so up to sampling error it gives a lower bound.
    That bound can rise as the encoder learns, though eta2 itself does not depend on the encoder.
    """

    name = "eta2"
    compares_views = True
    metrics = (
        Metric("eta2_estimate", "A lower bound on the squared maximal correlation eta2."),
        Metric(
            "alignment_bound_estimate",
            "eta2 + (1 - eta2)|E u|^2 at eta2_estimate. The true bound is at least this.",
        ),
    )

    def lacks(self, config: TrialConfig) -> str | None:
        if (config.dataset.info.held_out_size or 2 * LEAST_SAMPLES) < 2 * LEAST_SAMPLES:
            return f"at least {2 * LEAST_SAMPLES} held-out samples"
        return super().lacks(config)

    def measure(self, subject: Subject) -> Findings:
        def describe(x: Tensor) -> Tensor:
            return torch.cat([_coarse(x), _coarse(normalize(subject.network(x), dim=-1))], dim=1)

        def pairs(split: Split, count: int) -> Tensor:
            views = outputs(describe, subject.chunks(split, count, views=2)).x
            return views.view(-1, 2, views.shape[1])

        width, half = min(subject.config.training.d, _WIDEST), max(LEAST_SAMPLES, self.samples // 2)
        blocks = [slice(None, -width), slice(-width, None)]
        critic = best_critic(pairs("train", half), pairs("validation", half), blocks)
        if critic is None:
            raise Unmeasurable("the views do not vary")
        estimate = float(view_correlation(critic(pairs("test", self.samples))).clamp(min=0))
        findings = Findings({"eta2_estimate": estimate})
        try:
            centre = squared_mean_norm(*subject.unit_pairs(self.samples))
        except Unmeasurable as reason:
            findings.notes.append(f"alignment_bound_estimate is withheld: {reason}")
        else:
            findings.values["alignment_bound_estimate"] = alignment_bound(estimate, centre)
        return findings


def _coarse(x: Tensor) -> Tensor:
    """Samples as rows of bounded length. Of an image, its low frequencies."""
    if x.ndim == 4:
        height, width = (min(side, _LONGEST_SIDE) for side in x.shape[2:])
        return adaptive_avg_pool2d(x, (height, width)).flatten(1)
    return x if x.shape[1] <= _WIDEST else adaptive_avg_pool1d(x, _WIDEST)
