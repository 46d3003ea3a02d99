"""How the batch loss L_N differs from its population limit L, for a fixed encoder."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.analysers.base import Analyser, Findings
from cltheory_core.analysers.infonce._partition import (
    TOO_FEW_NEIGHBOURS,
    Anchors,
    mean_over_anchors,
)
from cltheory_core.analysers.subject import Subject
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import FROM_ZERO, Law, Metric
from cltheory_core.notes import withheld
from cltheory_core.objectives.infonce import InfoNce, infonce
from cltheory_core.part import register
from cltheory_core.passes import per_pass
from cltheory_core.streams import permutation, stream

MIN_BATCHES = 4
_LOGITS_PER_TILE = 1 << 20
_MAX_SHUFFLES = 64
_ROUNDING = 1e-6  # Of a float32 loss, relative to its largest logit.


def loss_bias(u: Tensor, v: Tensor, temperature: float, n: int) -> float | None:
    """E[L_N] - log N - L at N = n, or None if the pool is too small to estimate L.

    The alignment term cancels, which leaves, for each anchor, the log of its mean weight in a
    batch less that in the population. The pool is cut into batches of n - 1 negatives, so both
    terms see the same samples and their noise cancels to first order.
    """

    def gap(anchors: Anchors) -> Tensor:
        sums = anchors.weights.unflatten(1, (-1, n - 1)).sum(dim=2).double()
        negatives = sums.log() + anchors.shift[:, None]
        in_batches = torch.logaddexp(negatives, anchors.positive[:, None]) - math.log(n)
        return in_batches.mean(dim=1) - anchors.log_partition

    return mean_over_anchors(gap, u, v, temperature, group=n - 1)


def loss_sd(
    u: Tensor, v: Tensor, temperature: float, n: int, batches: int, generator: torch.Generator
) -> float:
    """The standard deviation of L_N over batches of n, from about `batches` of them.

    Batches within one shuffle of the pool share no sample, so their variance is unbiased however
    small the pool is. Further shuffles reduce its noise.
    """
    disjoint = min(len(u) // n, batches)
    variances = []
    for _ in range(min(math.ceil(batches / disjoint), _MAX_SHUFFLES)):
        rows = permutation(generator, len(u))[: disjoint * n].view(disjoint, n)
        tiles = rows.split(max(1, per_pass(_LOGITS_PER_TILE, u.device) // n**2))
        losses = torch.cat([infonce(u[tile], v[tile], temperature) for tile in tiles])
        variances.append(losses.double().var())
    return float(torch.stack(variances).mean().sqrt())


@register
class FiniteBatch(Analyser):
    """The bias and the spread of InfoNCE at the trial's own N, with the encoder held fixed.

    The held-out samples must fill at least four batches. The rates are asymptotic: low
    temperatures reach them only at large N, and very strong augmentation can flip the bias's sign.
    """

    name = "finite_batch"
    metrics = (
        Metric(
            "loss_bias",
            "E[L_N] - log N - L, where L is the population loss.",
            Law("falls as 1/N", {"N": -1}),
            headline=True,
            tends_to_zero=True,
            scale_set_by=("temperature", "N"),
        ),
        Metric(
            "loss_sd",
            "Standard deviation of L_N over batches.",
            Law("falls as N^-1/2", {"N": -0.5}),
            headline=True,
            range=FROM_ZERO,
            scale_set_by=("temperature", "N"),
        ),
    )

    batches: int = Field(256, ge=MIN_BATCHES, le=1 << 20)
    """Number of batches from which loss_sd is estimated."""
    sizes: tuple[Annotated[int, Field(ge=2)], ...] = ()
    """Other batch sizes to measure as well. Size 64 gives `loss_bias:N64` and `loss_sd:N64`."""

    def lacks(self, config: TrialConfig) -> str | None:
        if not isinstance(config.objective, InfoNce):
            return "the infonce or regularised objective"
        n = max([config.training.N, *self.sizes])
        return self.lacks_batches(config, MIN_BATCHES, n) or super().lacks(config)

    def measure(self, subject: Subject) -> Findings:
        u, v = subject.unit_pairs(self.samples)
        findings, temperature = Findings(), subject.config.objective.model_dump()["temperature"]
        sizes = {"": subject.config.training.N} | {f":N{n}": n for n in self.sizes}
        rounding = _ROUNDING * max(1, 1 / temperature)
        for variant, n in sizes.items():
            generator = stream(subject.config.seed, "analysis", subject.device)
            values = {
                f"loss_bias{variant}": loss_bias(u, v, temperature, n),
                f"loss_sd{variant}": loss_sd(u, v, temperature, n, self.batches, generator),
            }
            for name, value in values.items():
                if value is None:
                    findings.notes.append(withheld(TOO_FEW_NEIGHBOURS, name))
                elif abs(value) < rounding:
                    findings.notes.append(withheld("it is within float32 rounding of 0", name))
                else:
                    findings.values[name] = value
        return findings
