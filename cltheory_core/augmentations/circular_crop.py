import torch
from torch import Tensor

from cltheory_core.augmentations.base import ImageAugmentation, Strength, per_row
from cltheory_core.data.base import Moments
from cltheory_core.part import register


@register
class CircularCrop(ImageAugmentation):
    """A random circular shift by whole pixels: a full-size crop of the image tiled with itself.

    At strength s each shift is uniform within s times half the side, either way. No Fourier
    amplitude changes.
    """

    name = "circular_crop"
    uniforms = (2,)

    def apply(self, x: Tensor, draws: Tensor, strength: Strength, moments: Moments) -> Tensor:
        for axis, drawn in zip((2, 3), draws.unbind(1), strict=True):
            side = x.shape[axis]
            shifts = (per_row(strength * side, drawn) * (drawn - 0.5)).round().long()
            sources = (torch.arange(side, device=x.device) + shifts[:, None]) % side
            x = x.gather(axis, sources[:, None].unsqueeze(5 - axis).expand_as(x))
        return x
