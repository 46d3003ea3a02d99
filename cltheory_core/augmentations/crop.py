import math
from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from cltheory_core.augmentations.base import ImageAugmentation, Strength, per_row
from cltheory_core.data.base import Moments
from cltheory_core.part import register

WIDEST = math.log(4 / 3)


@register
class Crop(ImageAugmentation):
    """A random box, resized bilinearly to the whole image.

    At strength s its fraction of the image's area is uniform from 1 - s (1 - min_area) to 1, and
    its aspect ratio is log-uniform within a factor (4/3)^s of the image's, as far as the box still
    fits.
    """

    name = "crop"
    uniforms = (4,)

    min_area: float = Field(0.08, gt=0, le=1)
    """The smallest fraction of the image that a box covers at strength 1."""

    def apply(self, x: Tensor, draws: Tensor, strength: Strength, moments: Moments) -> Tensor:
        area = 1 - per_row(strength * (1 - self.min_area), draws[:, 0]) * draws[:, 0]
        return resized_crop(x, *random_box(area, per_row(strength * WIDEST, area), draws[:, 1:]))


def random_box(area: Tensor, widest: Strength, draws: Tensor) -> tuple[Tensor, ...]:
    """Left, top, width and height, from (n, 3) draws. `widest` limits the log aspect ratio."""
    for_aspect, for_left, for_top = draws.unbind(1)
    aspect = torch.exp((-area.log()).clamp(max=widest) * (2 * for_aspect - 1))
    width, height = (area * aspect).sqrt(), (area / aspect).sqrt()
    return for_left * (1 - width), for_top * (1 - height), width, height


def resized_crop(x: Tensor, *box: Tensor, size: Sequence[int] | None = None) -> Tensor:
    """Each image's own box, in fractions of its sides, stretched to `size` or to the full size."""
    (left, top, width, height), (down, across) = box, size or x.shape[-2:]

    def sample_points(start: Tensor, length: Tensor, pixels: int) -> Tensor:
        centres = (torch.arange(pixels, device=x.device) + 0.5) / pixels
        return 2 * (start[:, None] + length[:, None] * centres) - 1

    columns = sample_points(left, width, across)[:, None, :]
    rows = sample_points(top, height, down)[:, :, None]
    grid = torch.stack(torch.broadcast_tensors(columns, rows), dim=-1)
    return functional.grid_sample(x, grid, padding_mode="border", align_corners=False)
