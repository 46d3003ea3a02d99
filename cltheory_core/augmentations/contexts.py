"""Finite contexts: a sample's view is one of the training samples."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import Self

import torch
from pydantic import PrivateAttr
from torch import Tensor

from cltheory_core.augmentations.base import Augmentation, Strength, chosen
from cltheory_core.data.base import DataInfo, Moments, Samples, Source
from cltheory_core.encoders.base import Standardise
from cltheory_core.streams import uniform

_MOST_VALUES, _PAIRS_PER_TILE = 1 << 28, 1 << 22


class FiniteContext(Augmentation):
    """With a probability equal to the strength the view is drawn from P(a|x), and else it is x."""

    of_contextures = True

    _points: Samples = PrivateAttr()

    @abstractmethod
    def transitions(self, samples: Samples) -> Tensor:
        """P(a|x) at strength 1, in float64: a row for each sample, a column for each point."""

    @property
    def points(self) -> Samples:
        """The training split."""
        return self._points

    def needs(self, data: DataInfo) -> str | None:
        fits = data.train_size and data.train_size * math.prod(data.shape) <= _MOST_VALUES
        return None if fits else f"stored samples, with up to {_MOST_VALUES:,} values to train on"

    def bound_to(self, source: Source) -> Self:
        xs, ys = zip(*source.training_split(), strict=True)
        bound = self.model_copy()
        bound._points = Samples(torch.cat(xs), None if ys[0] is None else torch.cat(ys))
        return bound

    def draw(self, shape: torch.Size, generator: torch.Generator) -> Tensor:
        return uniform(generator, shape[0], 2)

    def apply(self, x: Tensor, draws: Tensor, strength: Strength, moments: Moments) -> Tensor:
        return self.views_of(Samples(x), draws, strength, moments)

    def views_of(
        self, samples: Samples, draws: Tensor, strength: Strength, moments: Moments
    ) -> Tensor:
        x, tiles = samples.x, self.tiles(samples)
        quantiles = draws[:, 1:].double().split([len(tile.x) for tile in tiles])
        points = torch.cat([*map(self._choose, tiles, quantiles)])[:, 0]
        moves = chosen(draws[:, 0], strength).view(-1, *[1] * (x.ndim - 1))
        return torch.where(moves, self._points.x[points], x)

    def tiles(self, samples: Samples) -> list[Samples]:
        """So few at a time that their transitions fit into memory."""
        (x, y), size = samples, max(1, _PAIRS_PER_TILE // len(self._points.x))
        rows = (slice(start, start + size) for start in range(0, len(x), size))
        return [Samples(x[some], None if y is None else y[some]) for some in rows]

    def _choose(self, samples: Samples, quantiles: Tensor) -> Tensor:
        """The point at each sample's quantile of P(a|x), as a column."""
        cumulative = self.transitions(samples).cumsum(dim=1)
        return torch.searchsorted(cumulative, quantiles * cumulative[:, -1:], right=True)


class NearbyContext(FiniteContext):
    """One that goes by Euclidean distance, with each feature or channel standardised."""

    _standardise: Standardise = PrivateAttr()
    _centre: Tensor = PrivateAttr()
    _coordinates: Tensor = PrivateAttr()
    _squares: Tensor = PrivateAttr()

    def bound_to(self, source: Source) -> Self:
        bound = super().bound_to(source)
        bound._standardise = Standardise(source.moments)
        bound._centre = bound._standardise(bound._points.x.double()).flatten(1).mean(dim=0)
        bound._coordinates = bound._placed(bound._points.x)
        bound._squares = bound._coordinates.square().sum(dim=1)
        return bound

    def _placed(self, x: Tensor) -> Tensor:
        # In float32, which of two equally near points is nearer would depend on the batch.
        standardised: Tensor = self._standardise(x.double())
        return standardised.flatten(1) - self._centre

    def _remoteness(self, x: Tensor, offsets: Tensor | float = 0) -> Tensor:
        """|x - a|^2 less |x|^2, which is the same along a row, plus each point's offset."""
        return torch.addmm(self._squares + offsets, self._placed(x), self._coordinates.T, alpha=-2)


def finite_context(stages: Iterable[Augmentation]) -> FiniteContext | None:
    return next((stage for stage in stages if isinstance(stage, FiniteContext)), None)
