import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.augmentations.base import Augmentation, Strength, per_row
from cltheory_core.data.base import Moments
from cltheory_core.part import register
from cltheory_core.streams import normal


@register
class RandomScale(Augmentation):
    """Multiplies each sample by one log-normal factor, exp(N(0, sd^2)), with no clipping."""

    name = "random_scale"

    sd: float = Field(0.1, ge=0, le=10)
    """The standard deviation of the factor's logarithm at strength 1. It scales with the
    strength."""

    def draw(self, shape: torch.Size, generator: torch.Generator) -> Tensor:
        return normal(generator, shape[0])

    def apply(self, x: Tensor, draws: Tensor, strength: Strength, moments: Moments) -> Tensor:
        return x * per_row((draws * per_row(strength * self.sd, draws)).exp(), x)
