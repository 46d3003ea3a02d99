import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.augmentations.base import ImageAugmentation, Strength, per_image, per_row
from cltheory_core.data.base import Moments
from cltheory_core.data.greyscale import luma
from cltheory_core.part import register


@register
class ColourJitter(ImageAugmentation):
    """Changes brightness, contrast, saturation and hue, in that order.

    Each change is uniform in a range that grows in proportion to the strength. Grey images have
    no saturation or hue.
    """

    name = "colour_jitter"
    uniforms = (5,)

    probability: float = Field(0.8, ge=0, le=1)
    """Fraction of the images that are changed, at any strength."""
    brightness: float = Field(0.8, ge=0, le=1)
    """At strength 1, brightness is scaled by 1 plus or minus up to this."""
    contrast: float = Field(0.8, ge=0, le=1)
    """At strength 1, contrast is scaled by 1 plus or minus up to this."""
    saturation: float = Field(0.8, ge=0, le=1)
    """At strength 1, saturation is scaled by 1 plus or minus up to this."""
    hue: float = Field(0.2, ge=0, le=0.5)
    """At strength 1, the hue turns by up to this fraction of the colour circle, either way."""

    def apply(self, x: Tensor, draws: Tensor, strength: Strength, moments: Moments) -> Tensor:
        changed = draws[:, :1] < self.probability
        amounts = per_row(strength, draws) * (2 * draws[:, 1:] - 1) * changed
        brightness, contrast, saturation, hue = map(per_image, amounts.unbind(1))
        x = (x * (1 + self.brightness * brightness)).clamp_(0, 1)
        average = luma(x).mean(dim=(2, 3), keepdim=True)
        x = torch.lerp(average, x, 1 + self.contrast * contrast).clamp_(0, 1)
        if x.shape[1] == 1:
            return x
        x = torch.lerp(luma(x), x, 1 + self.saturation * saturation).clamp_(0, 1)
        return turn_hue(x, self.hue * hue)


def turn_hue(x: Tensor, turns: Tensor) -> Tensor:
    """Shift the HSV hue of RGB images. Value and chroma stay, so only the hue is computed."""
    red, green, blue = x.split(1, dim=1)
    value = x.amax(dim=1, keepdim=True)
    chroma = value - x.amin(dim=1, keepdim=True)
    off_red = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(value == red, green - blue, off_red) / chroma.clamp(min=1e-12)
    phases = torch.arange(5, 0, -2, device=x.device).view(1, 3, 1, 1)
    position = sixths + 6 * turns + phases
    position.sub_((position / 6).floor_(), alpha=6)  # `remainder` takes several times as long.
    return value - chroma * torch.minimum(position, 4 - position).clamp_(0, 1)
