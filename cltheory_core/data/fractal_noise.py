import torch
from pydantic import Field

from cltheory_core.data.base import Moments, Samples
from cltheory_core.data.noise_images import NoiseImages
from cltheory_core.registry import register
from cltheory_core.streams import normal
from cltheory_core.theory.fourier import radial_frequencies


@register
class FractalNoise(NoiseImages):
    """Gaussian images whose power falls as frequency^-exponent, with independent channels.

    The constant has the power of the lowest frequency. Pixels have a mean of 0.5, and are not
    clipped to [0, 1], which would change the spectrum.
    """

    name = "fractal_noise"

    exponent: float = Field(2.0, ge=0, le=8)
    """Of the power, not the amplitude. 0 is white noise, and photographs have 2 to 3."""
    sd: float = Field(0.25, gt=0, le=1)
    """The standard deviation of a pixel."""

    def draw(self, count: int, generator: torch.Generator) -> Samples:
        side = self.side
        frequencies = radial_frequencies(side, side, generator.device)
        power = (side * frequencies).clamp(min=1) ** -self.exponent
        gains = self.sd * (power / power.mean()).sqrt()[:, : side // 2 + 1]
        white = torch.fft.rfft2(normal(generator, count, self.channels, side, side))
        return Samples(0.5 + torch.fft.irfft2(white * gains, (side, side)))

    def moments(self) -> Moments:
        return self._about_half(self.sd)
