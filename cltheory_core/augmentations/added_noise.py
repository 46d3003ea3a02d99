import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.augmentations.base import Augmentation, Strength, per_row
from cltheory_core.data.base import Moments
from cltheory_core.part import register
from cltheory_core.streams import normal


@register
class AddedNoise(Augmentation):
    """Adds white Gaussian noise to every value, with no clipping and no rescaling."""

    name = "added_noise"

    sd: float = Field(0.1, ge=0, le=1e9)
    """The noise's standard deviation at strength 1, in the data's units. It is proportional to the
    strength."""

    def draw(self, shape: torch.Size, generator: torch.Generator) -> Tensor:
        return normal(generator, *shape)

    def apply(self, x: Tensor, draws: Tensor, strength: Strength, moments: Moments) -> Tensor:
        return x + draws * per_row(strength * self.sd, x)
