"""What every augmentation provides, and how they compose."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeAlias

import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.data.base import DataInfo, Dataset, Moments, Samples, Source
from cltheory_core.part import Kind, Part
from cltheory_core.problems import Problem
from cltheory_core.streams import uniform

Strength: TypeAlias = float | Tensor
"""A plug-in always gets a float. A built-in part may get a whole pack's rows at once, and then a
float64 strength for each row."""
NO_ROWS, ODD_ROWS = slice(0), slice(1, None, 2)


class Augmentation(Part, ABC):
    """A random map from a sample to a view.

    Subclass this to add an augmentation, and define `draw` and `apply`. They are separate so that
    trials with the same seed and different strengths use the same random numbers. You may also
    define `needs`, `packable` and `claims`. Each pydantic field of the subclass is an option that a
    spec can sweep. docs/extending.md has the rules for every part.

    Example:
        >>> import torch
        >>> from cltheory import Augmentation, configure, train
        >>> class Jitter(Augmentation):
        ...     def draw(self, shape, generator):
        ...         return torch.randn(shape, generator=generator, device=generator.device)
        ...     def apply(self, x, draws, strength, moments):
        ...         return x + strength * moments.sd * draws
        >>> train([configure({"augmentation": Jitter, "steps": 5})], analysers={})[0].state
        'finished'
    """

    kind: ClassVar[Kind] = "augmentation"
    is_random: ClassVar[bool] = True
    """Whether two views of one sample can differ."""

    @abstractmethod
    def draw(self, shape: torch.Size, generator: torch.Generator) -> Tensor:
        """Draw the random numbers that `apply` needs for one batch.

        Args:
            shape: The shape of the batch, with the number of samples first.
            generator: The only source of randomness to use.

        Returns:
            A tensor on the generator's device, with one row for each sample.
        """

    @abstractmethod
    def apply(self, x: Tensor, draws: Tensor, strength: Any, moments: Moments) -> Tensor:
        """Return a view of each sample. Draw no random numbers here.

        Args:
            x: The batch of samples.
            draws: What `draw` returned for this batch.
            strength: The trial's `augmentation_strength`, from 0 to 1. A part of your own always
                gets a float. As it tends to 0, the views must tend to `x`.
            moments: The data set's mean and standard deviation.

        Returns:
            The views, in the shape of `x`.
        """

    def needs(self, data: DataInfo) -> str | None:
        """Return None if this suits `data`, or else the kind of data it needs, such as `images`."""
        return None

    def conflicts(self, data: DataInfo) -> list[Problem]:
        """Why its options do not fit this data."""
        return []

    def bound_to(self, source: Source) -> Self:
        """Ready to apply to this data, with all that it needs already on the device."""
        return self

    def views_of(
        self, samples: Samples, draws: Tensor, strength: Strength, moments: Moments
    ) -> Tensor:
        """`apply`, for one that also reads the labels."""
        return self.apply(samples.x, draws, strength, moments)

    def draws_by_view(self, draws: Tensor, later: slice) -> Tensor:
        """The draws, adjusted if it treats the `later` rows, which are not first views, apart."""
        return draws

    def eta2(self, dataset: Dataset, strength: float) -> float | None:
        """The squared maximal correlation of a view with its sample, where it is known exactly."""
        return None

    def correlations(self, dataset: Dataset, strength: float) -> Sequence[float] | None:
        """Between two views, of each coordinate, if these are independent standard Gaussians."""
        return None


class ImageAugmentation(Augmentation):
    """An augmentation of (n, channels, height, width) batches with values in [0, 1]."""

    uniforms: ClassVar[tuple[int, ...]] = ()
    """The shape of one image's draws, which are uniform in [0, 1). Left empty, a single number."""

    def draw(self, shape: torch.Size, generator: torch.Generator) -> Tensor:
        return uniform(generator, shape[0], *self.uniforms)

    def needs(self, data: DataInfo) -> str | None:
        return None if data.is_image else "images"


class Occasional(ImageAugmentation):
    """Changes only some images, which the first of each image's draws chooses."""

    probability: float
    second_probability: float | None = Field(None, ge=0, le=1)
    """Replaces `probability` in the second view, and in any further one, as in BYOL's recipe."""

    def draws_by_view(self, draws: Tensor, later: slice) -> Tensor:
        """A draw is stretched, so that it falls under the one threshold as often as it should."""
        if self.second_probability is not None:
            deciding = draws.view(len(draws), -1)[:, 0]
            chances = torch.full_like(deciding, self.probability)
            chances[later] = self.second_probability
            deciding.mul_(self._threshold / chances)
        return draws

    def is_chosen(self, deciding: Tensor, strength: Strength) -> Tensor:
        return per_image(chosen(deciding, strength * self._threshold))

    @property
    def _threshold(self) -> float:
        return max(self.probability, self.second_probability or 0)


class Pipeline:
    """Augmentations in order, on one data set."""

    def __init__(self, stages: Sequence[Augmentation], source: Source) -> None:
        self.stages = [stage.bound_to(source) for stage in stages]
        self._moments = source.moments

    def draw(
        self, shape: torch.Size, generator: torch.Generator, later: slice = NO_ROWS
    ) -> list[Tensor]:
        """`later` are the rows that are not a sample's first view."""
        return [stage.draws_by_view(stage.draw(shape, generator), later) for stage in self.stages]

    def apply(self, samples: Samples, draws: Sequence[Tensor], strength: Strength) -> Tensor:
        x, y = samples
        if isinstance(strength, Tensor) or strength > 0:
            for stage, drawn in zip(self.stages, draws, strict=True):
                x = stage.views_of(Samples(x, y), drawn, strength, self._moments)
        return x

    def view(
        self, samples: Samples, strength: float, generator: torch.Generator, later: slice = NO_ROWS
    ) -> Tensor:
        return self.apply(samples, self.draw(samples.x.shape, generator, later), strength)


def per_row(value: Strength, like: Tensor) -> Strength:
    """Ready to broadcast over the rows of `like`, and rounded as a float would be."""
    if isinstance(value, Tensor):
        return value.to(like.dtype).view(-1, *[1] * (like.ndim - 1))
    return value


def chosen(draws: Tensor, probability: Strength) -> Tensor:
    """Which of these uniform draws fall below their row's probability."""
    return draws < per_row(probability, draws)


def per_image(values: Tensor) -> Tensor:
    """One value for each image, shaped to broadcast over its channels and pixels."""
    return values.view(-1, 1, 1, 1)
