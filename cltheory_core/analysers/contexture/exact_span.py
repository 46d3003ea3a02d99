"""Whether an encoder has learned the contexture: the span of the top singular functions."""

from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.analysers.base import Findings
from cltheory_core.analysers.contexture._singular_functions import (
    KNOWN_CONTEXTS,
    Channel,
    ContextureAnalyser,
    Finite,
    exact_context,
    is_known,
    learned_functions,
    transitions_from,
)
from cltheory_core.analysers.subject import Subject, TrialSubject, Unavailable, Unmeasurable
from cltheory_core.config import TrialConfig
from cltheory_core.data.splitting import fixed_order
from cltheory_core.metrics import ZERO_TO_ONE, Metric
from cltheory_core.objectives.tiles import row_tiles
from cltheory_core.part import register
from cltheory_core.theory.contexture import ROUNDING, hermite_functions
from cltheory_core.theory.pair_moments import principal_whitening

_NEARLY_TIED = 0.005


class Top(NamedTuple):
    """Which singular functions make up the top ones."""

    size: int
    certain: int
    """The first so many are among them, whatever is chosen in a tie."""
    tied_until: int
    """The rest come from those between `certain` and this, which share one singular value."""


def top_functions(s2: Tensor, wanted: int) -> Top:
    """Those with s = 0 hold nothing of the context, so never count."""
    if not (count := min(wanted, int((s2 > ROUNDING).sum()))):
        return Top(0, 0, 0)
    last = s2[count - 1]
    until = int(((s2 >= last - ROUNDING) & (s2 > ROUNDING)).sum())
    return Top(count, int((s2 > last + ROUNDING).sum()) if until > count else count, until)


def swappable(s2: Tensor, top: Top) -> int:
    """How many of the top functions a loss could swap for others at almost no cost."""
    certain = int((s2[: top.certain] - s2[top.size] < _NEARLY_TIED).sum())
    tied = (top.size - top.certain) * bool(s2[top.size - 1] - s2[top.tied_until] < _NEARLY_TIED)
    return min(certain + tied, int((s2[top.size - 1] - s2[top.size :] < _NEARLY_TIED).sum()))


def orthonormal(values: Tensor, weights: Tensor) -> Tensor:
    """A basis of the centred span of these columns, under the weights."""
    centred = values - weights @ values
    if not centred.any():
        return centred[:, :0]
    return centred @ principal_whitening(centred.T @ (weights[:, None] * centred))


def nearest_choice(learned: Tensor, exact: Tensor, top: Top, weights: Tensor) -> Tensor:
    """An orthonormal basis of the top span. In a tie, it is the choice nearest to `learned`."""
    certain = orthonormal(exact[:, : top.certain], weights)
    if top.certain == top.size:
        return certain
    tied = exact[:, top.certain : top.tied_until]
    tied = orthonormal(tied - certain @ (certain.T @ (weights[:, None] * tied)), weights)
    overlap = tied.T @ (weights[:, None] * learned)
    # With columns of zeros, there are enough singular vectors however few functions were learned.
    axes = torch.linalg.svd(torch.nn.functional.pad(overlap, (0, top.size)), full_matrices=False).U
    return torch.cat([certain, tied @ axes[:, : top.size - top.certain]], dim=1)


def cca_r2(learned: Tensor, exact: Tensor, count: int, weights: Tensor) -> float:
    """The mean of `count` squared canonical correlations, from orthonormal bases."""
    return float((exact.T @ (weights[:, None] * learned)).square().sum()) / count


def mutual_knn(learned: Tensor, exact: Tensor, k: int) -> float:
    """The share of each point's k nearest in `learned` that are among its k nearest in `exact`.

    One that ties with the k-th in `exact` counts, as all of a class do in the context of labels.
    """
    hits = 0
    for start, tile in row_tiles(learned, learned):
        theirs = torch.cdist(exact[start : start + len(tile)], exact).square()
        ours = torch.cdist(tile, learned)
        for distances in (ours, theirs):
            distances.diagonal(start).fill_(torch.inf)
        reach = theirs.topk(k, largest=False).values[:, -1:] + ROUNDING
        hits += int((theirs.gather(1, ours.topk(k, largest=False).indices) <= reach).sum())
    return hits / (k * len(learned))


_MOST_NEIGHBOURED, _MOST_INPUTS, _SAMPLES_PER_FUNCTION, _MOST_VALUES = 4096, 4096, 16, 1 << 27


@register
class ExactSpan(ContextureAnalyser):
    """Compares the span of the top learned functions with the context's exact singular functions.

    Two-view losses learn functions of the view, so the comparison is on views. It uses held-out
    views for the Gaussian channel, and the whole training split for a finite context, whose
    functions are defined there. If singular values are tied, any of the tied functions counts.
    """

    name = "exact_span"
    metrics = (
        Metric(
            "cca_r2",
            "The mean squared canonical correlation between the top learned functions and as many "
            "exact ones. 1 if their spans are the same.",
            headline=True,
            range=ZERO_TO_ONE,
        ),
        Metric(
            "mutual_knn",
            "Fraction of a point's nearest neighbours under the learned functions that are also "
            "nearest under the exact functions. Both are whitened, and there are at most 4,096 "
            "points.",
            range=ZERO_TO_ONE,
        ),
        Metric(
            "input_cca_r2",
            "cca_r2 on the input's side of a finite context, where each function is averaged "
            "over each held-out sample's context. Given at strength 1, and not for same_label.",
            range=ZERO_TO_ONE,
        ),
        Metric(
            "input_mutual_knn",
            "mutual_knn on the input's side, among the held-out samples. Given with input_cca_r2.",
            range=ZERO_TO_ONE,
        ),
        Metric(
            "compared_functions",
            "The number of functions compared: `top`, or the number with s > 0 if that is smaller.",
        ),
        Metric(
            "spectral_gap",
            "The last compared s^2 minus the next one that is not tied with it.",
        ),
        Metric(
            "swappable_functions",
            "How many of the compared functions have a rival among the other functions, with an "
            "s^2 within 0.005 that is not tied. A loss can hardly tell such functions apart.",
        ),
    )

    top: int | None = Field(None, ge=1, le=4096)
    """How many functions to compare. The default is d. A wider embedding is cut to its best
    functions, and a narrower one scores at most d / top."""
    neighbours: int = Field(10, ge=1, le=30)
    """Number of neighbours that mutual_knn uses."""

    def lacks(self, config: TrialConfig) -> str | None:
        if not is_known(config):
            return KNOWN_CONTEXTS
        return super().lacks(config)

    def measure(self, subject: Subject) -> Findings:
        subject = subject.in_trial()
        if (context := exact_context(subject)) is None:
            raise Unavailable("an augmentation_strength above 0")
        training = subject.config.training
        top = top_functions(context.s2, self.top or training.d)
        if not top.size:
            raise Unmeasurable("a view says nothing of its sample, so every singular value is 0")
        values = learned_functions(subject, self.samples).values[:, : top.size]
        if isinstance(context, Finite):
            exact, weights = context.functions, context.transitions.mean(dim=0)
        else:
            exact, weights = self._hermite(subject, context, top), _even(len(values))
        learned = orthonormal(values, weights)
        exact = nearest_choice(learned, exact, top, weights)
        findings = Findings(
            {
                "cca_r2": cca_r2(learned, exact, top.size, weights),
                "compared_functions": top.size,
                "spectral_gap": float(context.s2[top.size - 1] - context.s2[top.tied_until]),
                "swappable_functions": swappable(context.s2, top),
            }
        )
        order = torch.from_numpy(fixed_order(len(weights)))
        points = order[weights[order] > 0][:_MOST_NEIGHBOURED]
        if learned.shape[1] and len(points) > self.neighbours:
            shared = mutual_knn(learned[points], exact[points], self.neighbours)
            findings.values["mutual_knn"] = shared
        # With no other function left, T would put anything into the span.
        others = context.s2[top.tied_until] > ROUNDING
        if others and isinstance(context, Finite) and training.augmentation_strength == 1:
            findings.values |= self._input_side(subject, learned, exact)
        if top.tied_until > top.size:
            findings.notes.append(
                f"cca_r2: functions {top.certain + 1} to {top.tied_until} are tied, so any "
                f"{top.size - top.certain} of them count"
            )
        return findings

    def _hermite(self, subject: TrialSubject, channel: Channel, top: Top) -> Tensor:
        """At the first views, which the learned functions were taken at."""
        if (
            top.tied_until == len(channel.s2)
            or _SAMPLES_PER_FUNCTION * top.tied_until > self.samples
            or top.tied_until * self.samples > _MOST_VALUES
        ):
            raise Unmeasurable(
                f"with ties, {top.tied_until:,} exact functions or more would be compared on "
                f"{self.samples:,} samples; lower `top`, or set gaussian_channel.scales"
            )
        views = (x[::2].cpu() for x, _ in subject.chunks(subject.scored, self.samples, views=2))
        return torch.cat([hermite_functions(a, channel.products[: top.tied_until]) for a in views])

    def _input_side(
        self, subject: TrialSubject, learned: Tensor, exact: Tensor
    ) -> dict[str, float]:
        chunks = subject.chunks(subject.scored, min(self.samples, _MOST_INPUTS), views=0)
        moves = torch.cat([transitions_from(subject, chunk) for chunk in chunks])
        if 4 * exact.shape[1] > len(moves):  # On so few points, any two spans overlap.
            return {}
        weights = _even(len(moves))
        ours, theirs = (orthonormal(moves @ functions, weights) for functions in (learned, exact))
        count = theirs.shape[1]
        values = {"input_cca_r2": cca_r2(ours, theirs, count, weights)} if count else {}
        if count and ours.shape[1] and len(moves) > self.neighbours:
            values["input_mutual_knn"] = mutual_knn(ours, theirs, self.neighbours)
        return values


def _even(count: int) -> Tensor:
    return torch.full((count,), 1 / count, dtype=torch.double)
