"""A model's own resize, crop and normalisation, on whole batches of tensors."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate


@dataclass(frozen=True)
class Recipe:
    """Resize, cut out the central square, and normalise."""

    side: int
    """Of the square that the model sees."""
    resized: int
    """Of the shorter edge before the crop."""
    squash: bool
    """Whether the longer edge becomes that too."""
    interpolation: str
    mean: tuple[float, ...]
    sd: tuple[float, ...]
    rounding: Callable[[float], int] = math.floor
    """Of the crop's offset, where the margin is odd. The libraries differ."""

    def __post_init__(self) -> None:
        if self.interpolation not in ("bilinear", "bicubic"):
            raise ValueError(f"its {self.interpolation} interpolation is not supported")
        if (len(self.mean), len(self.sd)) != (3, 3):
            raise ValueError("it does not take colour images")
        if self.resized < self.side:
            raise ValueError("it pads its images, which is not supported")

    def at(self, side: int | None) -> Self:
        """The same share of the image, at another size."""
        if side is None:
            return self
        return dataclasses.replace(self, side=side, resized=self.resized * side // self.side)


class Preprocess(nn.Module):
    """Grey or colour images in [0, 1] -> (n, 3, side, side)."""

    mean: Tensor
    sd: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.register_buffer("mean", torch.tensor(recipe.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("sd", torch.tensor(recipe.sd).view(3, 1, 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        recipe, shorter = self.recipe, min(x.shape[-2:])
        size = [recipe.resized * (shorter if recipe.squash else e) // shorter for e in x.shape[-2:]]
        # With antialiasing, torch's filters are Pillow's, on which these models were trained.
        x = interpolate(x, size, mode=recipe.interpolation, antialias=True)
        top, left = (recipe.rounding((edge - recipe.side) / 2) for edge in size)
        x = x[..., top : top + recipe.side, left : left + recipe.side].clamp(0, 1)
        return (x - self.mean) / self.sd  # Grey broadcasts to the three channels.
