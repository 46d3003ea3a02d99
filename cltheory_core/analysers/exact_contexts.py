"""The contexts whose singular functions are known."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass

import torch
from torch import Tensor

from cltheory_core.analysers.subject import Subject, Unmeasurable
from cltheory_core.augmentations.contexts import FiniteContext
from cltheory_core.augmentations.gaussian_channel import GaussianChannel
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Samples
from cltheory_core.theory import contexture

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
        moves = transitions_from(subject, finite_stage(subject).points)
        moves.mul_(strength).diagonal().add_(1 - strength)
        _last_finite[key] = Finite(*contexture.finite_singular_functions(moves), moves)
    return _last_finite[key]


def finite_stage(subject: Subject) -> FiniteContext:
    if not isinstance(stage := subject.pipeline.stages[0], FiniteContext):
        raise Unmeasurable("the context is not a finite one")
    return stage


def transitions_from(subject: Subject, samples: Samples) -> Tensor:
    """P(a|x) of the finite context at strength 1, on the CPU."""
    stage = finite_stage(subject)
    return torch.cat([stage.transitions(tile).cpu() for tile in stage.tiles(samples)])


@functools.lru_cache(maxsize=16)
def _channel(strengths: tuple[float, ...]) -> Channel:
    listed = itertools.islice(contexture.hermite_spectrum([1 - s for s in strengths]), _LISTED)
    s2, products = zip(*listed, strict=True)
    return Channel(torch.tensor(s2, dtype=torch.double), products)
