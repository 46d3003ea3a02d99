"""What every augmentation provides, and how they compose."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from cltheory_core.data.base import DataInfo, Dataset, Moments
from cltheory_core.registry import Kind, Part


class Augmentation(Part, ABC):
    """A random map from a sample to a view.

    Drawing is apart from applying and ignores the strength, so trials of one seed share draws.
    """

    kind: ClassVar[Kind] = "augmentation"

    @abstractmethod
    def draw(self, shape: torch.Size, generator: torch.Generator) -> Tensor:
        """The random numbers for a batch of this shape, one row for each sample."""

    @abstractmethod
    def apply(self, x: Tensor, draws: Tensor, strength: float, moments: Moments) -> Tensor:
        """Views of `x`. Tends to the identity as the strength tends to 0."""

    def needs(self, data: DataInfo) -> str | None:
        """The kind of data that this needs, if `data` is not of that kind."""
        return None

    def eta2(self, dataset: Dataset, strength: float) -> float | None:
        """The squared maximal correlation of a view with its sample, where it is known exactly."""
        return None


class ImageAugmentation(Augmentation):
    """An augmentation of (n, channels, height, width) batches with values in [0, 1]."""

    def needs(self, data: DataInfo) -> str | None:
        return None if data.is_image else "images"


class Pipeline:
    """Augmentations in order, on one data set."""

    def __init__(self, stages: Sequence[Augmentation], moments: Moments) -> None:
        self._stages, self._moments = stages, moments

    def draw(self, x: Tensor, generator: torch.Generator) -> list[Tensor]:
        return [stage.draw(x.shape, generator) for stage in self._stages]

    def apply(self, x: Tensor, draws: Sequence[Tensor], strength: float) -> Tensor:
        if strength > 0:
            for stage, drawn in zip(self._stages, draws, strict=True):
                x = stage.apply(x, drawn, strength, self._moments)
        return x

    def view(self, x: Tensor, strength: float, generator: torch.Generator) -> Tensor:
        return self.apply(x, self.draw(x, generator), strength)


def per_image(values: Tensor) -> Tensor:
    """One value for each image, shaped to broadcast over its channels and pixels."""
    return values.view(-1, 1, 1, 1)
