"""A context's singular functions: the exact ones, where known, and those an encoder has learned.

The learned ones solve B v = s^2 C v within the span of z.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cltheory_core.analysers.base import Analyser
from cltheory_core.analysers.eigenvalues import ROUNDING
from cltheory_core.analysers.subject import Subject, TrialSubject, Unmeasurable, outputs
from cltheory_core.augmentations.contexts import FiniteContext, finite_context
from cltheory_core.augmentations.gaussian_channel import GaussianChannel
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Samples
from cltheory_core.theory import contexture
from cltheory_core.theory.pair_moments import (
    PairMoments,
    generalised_eigenpairs,
    principal_whitening,
)

MOST_POINTS, _LISTED = 8192, 8192
KNOWN_CONTEXTS = (
    "a context whose singular functions are known: gaussian_channel on gaussian data, or knn, rbf "
    f"or same_label on up to {MOST_POINTS:,} training samples, alone"
)


@dataclass(frozen=True)
class Channel:
    """The Gaussian channel on standard Gaussian data: its largest s^2, and their functions."""

    s2: Tensor
    products: tuple[contexture.Product, ...]


@dataclass(frozen=True)
class Finite:
    """A finite context on the training split, on the CPU."""

    s2: Tensor
    functions: Tensor
    transitions: Tensor


_last_finite: dict[object, Finite] = {}
"""A pack's members, and each one's control, share a decomposition that takes seconds."""


def is_known(config: TrialConfig) -> bool:
    """At any strength above 0. It ignores the trial's own, since a pack shares its analysers."""
    if len(config.augmentations) != 1:
        return False
    if isinstance(stage := config.augmentations[0], GaussianChannel):
        return config.dataset.standard_gaussian and min(stage.strengths(1, 1)) > 0
    return isinstance(stage, FiniteContext) and (config.dataset.info.train_size or 0) <= MOST_POINTS


def exact_context(subject: Subject) -> Channel | Finite | None:
    config, training = subject.config, subject.config.training
    if not (is_known(config) and training.augmentation_strength):
        return None
    stage, strength = config.augmentations[0], training.augmentation_strength
    if isinstance(stage, GaussianChannel):
        return _channel(tuple(stage.strengths(strength, config.dataset.info.shape[0])))
    key = config.data_hash, config.dataset.info, training.unseen_classes, strength, repr(stage)
    if key not in _last_finite:
        _last_finite.clear()
        subject = subject.in_trial()
        moves = transitions_from(subject, finite_stage(subject).points)
        moves.mul_(strength).diagonal().add_(1 - strength)
        _last_finite[key] = Finite(*contexture.finite_singular_functions(moves), moves)
    return _last_finite[key]


def finite_stage(subject: TrialSubject) -> FiniteContext:
    if not isinstance(stage := subject.pipeline.stages[0], FiniteContext):
        raise Unmeasurable("the context is not a finite one")
    return stage


def transitions_from(subject: TrialSubject, samples: Samples) -> Tensor:
    """P(a|x) of the finite context at strength 1, on the CPU."""
    stage = finite_stage(subject)
    return torch.cat([stage.transitions(tile).cpu() for tile in stage.tiles(samples)])


@functools.lru_cache(maxsize=16)
def _channel(strengths: tuple[float, ...]) -> Channel:
    listed = itertools.islice(contexture.hermite_spectrum([1 - s for s in strengths]), _LISTED)
    s2, products = zip(*listed, strict=True)
    return Channel(torch.tensor(s2, dtype=torch.double), products)


_FAINT = 1e-8  # A direction with under this share of the largest variance is not in the span.
_ROWS_PER_PASS, _SAMPLES_PER_DIMENSION = 256, 4


class ContextureAnalyser(Analyser):
    compares_views = True

    @classmethod
    def is_usual(cls, configs: Sequence[TrialConfig]) -> bool:
        return any(config.studies_contexture for config in configs)

    def has_validation_data(self, config: TrialConfig) -> bool:
        summed = is_known(config) and finite_context(config.augmentations)
        return not (summed and config.training.augmentation_strength)

    def lacks(self, config: TrialConfig) -> str | None:
        needed = _SAMPLES_PER_DIMENSION * config.training.d
        if min(self.samples, config.dataset.info.train_size or needed) < needed:
            return f"{_SAMPLES_PER_DIMENSION} training samples for each of the d dimensions"
        return super().lacks(config)


@dataclass(frozen=True)
class LearnedFunctions:
    """On the CPU, best first. There are as many as the span has dimensions."""

    s2: Tensor
    errors: Tensor
    """The standard error of an s^2 of 0: none where nothing is sampled."""
    values: Tensor
    """A column for each function: at a finite context's points, or else at held-out first views."""


def learned_functions(subject: Subject, samples: int) -> LearnedFunctions:
    def work() -> LearnedFunctions:
        exact = exact_context(subject)
        if not isinstance(exact, Finite):
            return _sampled(subject, samples)
        if subject.scored != "held_out":
            raise Unmeasurable("this context's functions are defined on the training split alone")
        return _summed(subject.in_trial(), exact)

    return subject.once(("learned functions", subject.scored, samples), work)


def _summed(subject: TrialSubject, context: Finite) -> LearnedFunctions:
    """Two views are independent given x, so B is the covariance of E[z(A)|x]."""
    chunks = map(Samples, finite_stage(subject).points.x.split(_ROWS_PER_PASS))
    z, marginal = outputs(subject.network, chunks).x.double().cpu(), context.transitions.mean(dim=0)
    centred = z - (mean := marginal @ z)
    expected = context.transitions @ centred
    covariance = centred.T @ (marginal[:, None] * centred)
    s2, directions = _solved(expected.T @ expected / len(z), covariance, mean)
    return LearnedFunctions(s2, torch.zeros_like(s2), centred @ directions)


def _sampled(subject: Subject, samples: int) -> LearnedFunctions:
    """Fitted on training pairs and scored on others, or the best directions would be flattered."""
    fitted = PairMoments.of([subject.embedded_pairs(samples, "train").transpose(0, 1)]).cpu()
    _, directions = _solved(fitted.cross_covariance, fitted.covariance, fitted.mean)
    values = subject.embedded_pairs(samples).transpose(0, 1).double().cpu() @ directions
    scored = PairMoments.of([values])
    s2 = (scored.cross_covariance.diagonal() / scored.covariance.diagonal()).nan_to_num(0)
    errors = torch.full_like(s2, values.shape[1] ** -0.5)
    return LearnedFunctions(s2, errors, values[0] - scored.mean)


def _solved(cross: Tensor, covariance: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
    rounding = ROUNDING * mean.square().sum()
    if not (largest := torch.linalg.eigvalsh(covariance)[-1]) > rounding:
        return mean[:0], covariance[:, :0]
    whitener = principal_whitening(covariance, max(_FAINT, float(rounding / largest)))
    s2, directions = generalised_eigenpairs(cross, whitener)
    return s2.flip(0), directions.flip(1)
