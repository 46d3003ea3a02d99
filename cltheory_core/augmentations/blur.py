import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from cltheory_core.augmentations.base import Occasional, Strength, per_image
from cltheory_core.data.base import Moments
from cltheory_core.part import register

_LEAST_SIGMA = 0.1


@register
class Blur(Occasional):
    """SimCLR's Gaussian blur, with a probability proportional to the strength.

    Each image's standard deviation is uniform from 0.1 pixels to `max_sigma`. Edges are reflected.
    """

    name = "blur"
    uniforms = (2,)

    probability: float = Field(1.0, ge=0, le=1)
    """Fraction of the images that are blurred at strength 1."""
    max_sigma: float = Field(2.0, ge=_LEAST_SIGMA, le=1000)
    """The largest standard deviation, in pixels."""
    window: float = Field(0.1, gt=0, le=1)
    """The kernel's width as a fraction of the image's side. It is made odd, and at least 3
    pixels."""

    def apply(self, x: Tensor, draws: Tensor, strength: Strength, moments: Moments) -> Tensor:
        sigma = _LEAST_SIGMA + (self.max_sigma - _LEAST_SIGMA) * draws[:, 1]
        side = min(x.shape[-2:])
        blurred = gaussian_blur(x, sigma, min(max(1, int(self.window * side) // 2), side - 1))
        return torch.where(self.is_chosen(draws[:, 0], strength), blurred, x)


def gaussian_blur(x: Tensor, sigma: Tensor, radius: int) -> Tensor:
    """Each image by its own sigma, with a kernel of 2 radius + 1 pixels a side."""
    offsets = torch.arange(-radius, radius + 1, device=x.device)
    taps = (-((offsets / sigma[:, None]) ** 2) / 2).softmax(dim=1)
    # Sums of shifted copies: a grouped convolution is slower, and cuDNN may round it to TF32.
    padded = functional.pad(x, [radius] * 4, mode="reflect")
    for axis in (-2, -1):
        total = padded.narrow(axis, 0, x.shape[axis]) * per_image(taps[:, 0])
        for shift in range(1, 2 * radius + 1):
            total.addcmul_(padded.narrow(axis, shift, x.shape[axis]), per_image(taps[:, shift]))
        padded = total
    return padded
