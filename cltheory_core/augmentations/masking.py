import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.augmentations.base import Augmentation, Strength, chosen
from cltheory_core.data.base import Moments
from cltheory_core.part import register
from cltheory_core.streams import uniform


@register
class Masking(Augmentation):
    """Hides features independently at random, by setting them to the data's mean.

    In an image it hides pixels, in all channels at once.
    """

    name = "masking"
    of_contextures = True

    probability: float = Field(1.0, ge=0, le=1)
    """Fraction of the features that are hidden at strength 1. It is proportional to the
    strength."""

    def draw(self, shape: torch.Size, generator: torch.Generator) -> Tensor:
        return uniform(generator, *(shape if len(shape) < 4 else (shape[0], 1, *shape[2:])))

    def apply(self, x: Tensor, draws: Tensor, strength: Strength, moments: Moments) -> Tensor:
        return torch.where(chosen(draws, strength * self.probability), moments.mean, x)
