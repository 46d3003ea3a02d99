"""How much of a view its sample explains, for any data and augmentation.

Two views X and X' of one sample are independent given it, so corr(f(X), f(X')) is the share of
f(X)'s variance that the sample explains. eta2 is the largest such share, and any f bounds it below.
Pairs of views are tensors of shape (samples, 2, ...).
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d, adaptive_avg_pool2d, normalize

from cltheory_core.analysers.base import Analyser, Findings
from cltheory_core.analysers.infonce._whitening import whitener
from cltheory_core.analysers.infonce.alignment import squared_mean_norm
from cltheory_core.analysers.subject import LEAST_SAMPLES, Subject, Unmeasurable
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Split
from cltheory_core.metrics import COSINE, ZERO_TO_ONE, Metric
from cltheory_core.notes import withheld
from cltheory_core.part import register
from cltheory_core.theory.infonce import alignment_bound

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
        Metric(
            "eta2_estimate",
            "A lower bound on the squared maximal correlation eta2.",
            range=ZERO_TO_ONE,
        ),
        Metric(
            "alignment_bound_estimate",
            "eta2 + (1 - eta2)|E u|^2 at eta2_estimate. The true bound is at least this.",
            range=COSINE,
        ),
    )

    def lacks(self, config: TrialConfig) -> str | None:
        if (config.dataset.info.held_out_size or 2 * LEAST_SAMPLES) < 2 * LEAST_SAMPLES:
            return f"at least {2 * LEAST_SAMPLES} held-out samples"
        return super().lacks(config)

    def measure(self, subject: Subject) -> Findings:
        subject = subject.in_trial()

        def describe(x: Tensor) -> Tensor:
            return torch.cat([_coarse(x), _coarse(normalize(subject.network(x), dim=-1))], dim=1)

        def pairs(split: Split, count: int) -> Tensor:
            views = subject.mapped(self.name, describe, split, count, views=2).x
            return views.view(-1, 2, views.shape[1])

        width, half = min(subject.config.training.d, _WIDEST), max(LEAST_SAMPLES, self.samples // 2)
        blocks = [slice(None, -width), slice(-width, None)]
        critic = subject.for_all_blocks(
            self, lambda: best_critic(pairs("train", half), pairs("validation", half), blocks)
        )
        if critic is None:
            raise Unmeasurable("the views do not vary")
        estimate = float(view_correlation(critic(pairs("test", self.samples))).clamp(min=0))
        findings = Findings({"eta2_estimate": estimate})
        try:
            centre = squared_mean_norm(*subject.unit_pairs(self.samples))
        except Unmeasurable as reason:
            findings.notes.append(withheld(reason, "alignment_bound_estimate"))
        else:
            findings.values["alignment_bound_estimate"] = alignment_bound(estimate, centre)
        return findings


def _coarse(x: Tensor) -> Tensor:
    """Samples as rows of bounded length. Of an image, its low frequencies."""
    if x.ndim == 4:
        height, width = (min(side, _LONGEST_SIDE) for side in x.shape[2:])
        return adaptive_avg_pool2d(x, (height, width)).flatten(1)
    return x if x.shape[1] <= _WIDEST else adaptive_avg_pool1d(x, _WIDEST)


Critic: TypeAlias = Callable[[Tensor], Tensor]

_VARIATES, _COORDINATES, _KNOTS = 4, 8, 11
_VALUES_BEYOND_LAST_KNOT = 60


def view_correlation(values: Tensor) -> Tensor:
    """corr(f(X), f(X')) of (samples, 2, ...), with one mean and variance for both views."""
    centred = values.double() - values.double().mean(dim=(0, 1))
    return (centred[:, 0] * centred[:, 1]).mean(dim=0) / centred.square().mean(dim=(0, 1))


def best_critic(fitting: Tensor, choosing: Tensor, blocks: Sequence[slice]) -> Critic | None:
    """The most invariant function found of (samples, 2, features), or None if nothing varies.

    The candidates are each block's best linear functions, the most promising single features, and
    the best spline of each of those (ACE, solved exactly). `choosing` picks among them.
    """
    linear = torch.cat([_coordinates(fitting), *(_variates(fitting, b) for b in blocks)], dim=1)
    indices, scored = fitting @ linear, choosing @ linear
    best: tuple[float, int, Critic] | None = None
    for column in range(linear.shape[1]):
        for shape in (torch.clone, _best_spline(indices[..., column])):
            score = float(view_correlation(shape(scored[..., column])))
            if math.isfinite(score) and (best is None or score > best[0]):
                best = score, column, shape
    if best is None:
        return None
    _, column, shape = best
    return lambda pairs: shape(pairs @ linear[:, column])


def _variates(pairs: Tensor, block: slice = slice(None), count: int = _VARIATES) -> Tensor:
    """As columns, the linear functions of a block of features whose views correlate most."""
    centred = pairs[..., block].double() - pairs[..., block].double().mean(dim=(0, 1))
    to_white = whitener(centred.flatten(0, 1))
    cross = to_white.T @ (centred[:, 0].T @ centred[:, 1]) @ to_white
    best = to_white @ torch.linalg.eigh(cross + cross.T).eigenvectors[:, -count:]
    columns = pairs.new_zeros(pairs.shape[-1], best.shape[1])
    columns[block] = best
    return columns


def _coordinates(pairs: Tensor) -> Tensor:
    """Single features that are invariant already, or so far from normal that a spline may help."""
    centred = pairs[:, 0] - pairs[:, 0].mean(dim=0)
    squares = (centred / centred.std(dim=0)).square()
    promise = (view_correlation(pairs), (squares.square().mean(dim=0) / 3).log().abs())
    best = [p.nan_to_num(-2).argsort(descending=True)[:_COORDINATES] for p in promise]
    return torch.nn.functional.one_hot(torch.cat(best).unique(), pairs.shape[-1]).T.to(pairs.dtype)


def _best_spline(index: Tensor) -> Critic:
    """Piecewise linear, and constant beyond its knots, so that no lone sample decides it."""
    ordered = index.flatten().double().sort().values
    tail = min(0.25, _VALUES_BEYOND_LAST_KNOT / len(ordered))
    ends = float(torch.special.ndtri(torch.tensor(tail)))
    levels = torch.special.ndtr(torch.linspace(ends, -ends, _KNOTS))
    quantiles = ordered[(levels * len(ordered)).long()]
    # Quantiles follow the mass, and even steps find the gaps between clusters.
    even = torch.linspace(float(quantiles[0]), float(quantiles[-1]), _KNOTS)[1:-1]
    knots = torch.cat([quantiles, even.to(quantiles)]).unique()

    def ramps(values: Tensor) -> Tensor:
        return torch.clamp((values.double()[..., None] - knots[:-1]) / knots.diff(), 0, 1)

    if len(knots) < 2:
        return torch.clone
    weights = _variates(ramps(index), count=1)[:, 0]
    return lambda values: ramps(values) @ weights
