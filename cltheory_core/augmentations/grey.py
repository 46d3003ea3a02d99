import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.augmentations.base import ImageAugmentation, Strength, chosen, per_image
from cltheory_core.data.base import DataInfo, Moments
from cltheory_core.data.greyscale import luma
from cltheory_core.part import register


@register
class Grey(ImageAugmentation):
    """Replaces the colours by their luma, with a probability proportional to the strength."""

    name = "grey"

    probability: float = Field(0.4, ge=0, le=1)
    """Fraction of the images turned grey at strength 1."""

    def needs(self, data: DataInfo) -> str | None:
        return None if data.is_image and data.shape[0] == 3 else "colour images"

    def apply(self, x: Tensor, draws: Tensor, strength: Strength, moments: Moments) -> Tensor:
        return torch.where(per_image(chosen(draws, strength * self.probability)), luma(x), x)
