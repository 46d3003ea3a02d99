import torch
from torch import Tensor

from cltheory_core.augmentations.base import ImageAugmentation, Strength, chosen, per_image
from cltheory_core.data.base import Moments
from cltheory_core.part import register


@register
class Flip(ImageAugmentation):
    """Mirrors left and right, with probability s/2 at strength s."""

    name = "flip"

    def apply(self, x: Tensor, draws: Tensor, strength: Strength, moments: Moments) -> Tensor:
        return torch.where(per_image(chosen(draws, strength / 2)), x.flip(-1), x)
