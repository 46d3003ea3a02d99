import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.augmentations.base import Occasional, Strength
from cltheory_core.data.base import Moments
from cltheory_core.part import register


@register
class Solarise(Occasional):
    """Inverts an image's bright values, with a probability proportional to the strength."""

    name = "solarise"

    probability: float = Field(0.2, ge=0, le=1)
    """Fraction of the images that are solarised at strength 1."""
    threshold: float = Field(0.5, ge=0, le=1)
    """A value x at or above this threshold becomes 1 - x."""

    def apply(self, x: Tensor, draws: Tensor, strength: Strength, moments: Moments) -> Tensor:
        return torch.where(self.is_chosen(draws, strength) & (x >= self.threshold), 1 - x, x)
