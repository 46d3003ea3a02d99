import torch
from torch import Tensor

from cltheory_core.augmentations.base import Augmentation, Strength, chosen
from cltheory_core.data.base import DataInfo, Moments
from cltheory_core.part import register
from cltheory_core.streams import uniform


@register
class SwitchOn(Augmentation):
    """Sets each coordinate of binary data to 1, with a probability equal to the strength."""

    name = "switch_on"

    def needs(self, data: DataInfo) -> str | None:
        return None if data.family == "binary" else "sparse_binary samples"

    def draw(self, shape: torch.Size, generator: torch.Generator) -> Tensor:
        return uniform(generator, *shape)

    def apply(self, x: Tensor, draws: Tensor, strength: Strength, moments: Moments) -> Tensor:
        return x.masked_fill(chosen(draws, strength), 1)
