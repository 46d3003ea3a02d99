"""Laws of images that show nothing, but share some statistics with photographs."""

import math
from typing import Self

import torch
from pydantic import Field, field_validator

from cltheory_core.data.base import DataInfo, Moments, Samples
from cltheory_core.data.synthetic.base import LawDataset
from cltheory_core.part import register
from cltheory_core.streams import normal, uniform
from cltheory_core.theory.gupa import radial_frequencies


class NoiseImages(LawDataset):
    """Stationary images on a torus: what leaves one edge comes back at the other."""

    side: int = Field(32, ge=4, le=1024)
    """Height and width, in pixels."""
    channels: int = 3
    """1 for grey images, or 3 for colour."""

    @field_validator("channels")
    @classmethod
    def _grey_or_colour(cls, channels: int) -> int:
        if channels not in (1, 3):
            raise ValueError("use 1 or 3")
        return channels

    @property
    def info(self) -> DataInfo:
        return DataInfo(shape=(self.channels, self.side, self.side))

    @property
    def standardises_inputs(self) -> bool:
        return True

    def in_grey(self) -> Self:
        return self.model_copy(update={"channels": 1})

    def shaped_like(self, shape: tuple[int, ...]) -> Self:
        if len(shape) != 3 or shape[0] not in (1, 3):
            return self
        return self.model_copy(update={"channels": shape[0], "side": shape[1]})

    def _about_half(self, sd: float) -> Moments:
        ones = torch.ones(self.channels, 1, 1)
        return Moments(ones / 2, sd * ones)


@register
class FractalNoise(NoiseImages):
    """Gaussian images whose power falls as frequency^-exponent, with independent channels.

    The zero frequency has the same power as the lowest non-zero frequency. Pixels have a mean of
    0.5, and are not clipped to [0, 1], which would change the spectrum.
    """

    name = "fractal_noise"

    exponent: float = Field(2.0, ge=0, le=8)
    """The exponent of the power, and not of the amplitude. 0 is white noise, and photographs have 2
    to 3."""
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


_LARGEST, _UNCOVERED, _TESTS_PER_PASS = 0.5, 1e-3, 1 << 22


@register
class DeadLeaves(NoiseImages):
    """Opaque discs of uniformly random colours, each hiding those beneath it.

    Radii have the scale-free density r^-3, up to half the image's side. There are enough discs to
    cover all but a thousandth of the image, and the background has another random colour.
    """

    name = "dead_leaves"

    least_radius: float = Field(0.0625, ge=0.01, le=0.25)
    """The smallest radius, as a fraction of the image's side. Halving it needs about three times as
    many discs, and three times as long."""

    def draw(self, count: int, generator: torch.Generator) -> Samples:
        side, leaves, device = self.side, self._leaves(), generator.device
        top, left, size = uniform(generator, 3, count, leaves, 1)
        colours = uniform(generator, count, self.channels, leaves + 1)
        squared_radii = 1 / (self.least_radius**-2 * size + _LARGEST**-2 * (1 - size))
        pixels = (torch.arange(side, device=device) + 0.5) / side
        down, across = (((pixels - centre + 0.5) % 1 - 0.5).square() for centre in (top, left))
        room, across = (squared_radii - down)[..., None], across[..., None, :]
        heights = torch.arange(1, leaves + 1, device=device, dtype=torch.int16).view(-1, 1, 1)
        shown = torch.zeros(count, side, side, dtype=torch.int16, device=device)
        step = max(1, _TESTS_PER_PASS // shown.numel())
        for some in (slice(start, start + step) for start in range(0, leaves, step)):
            covering = (across[:, some] < room[:, some]) * heights[some]
            shown = shown.maximum(covering.amax(dim=1))
        chosen = shown.long().view(count, 1, -1).expand(-1, self.channels, -1)
        return Samples(colours.gather(2, chosen).unflatten(2, (side, side)))

    def moments(self) -> Moments:
        return self._about_half(12**-0.5)

    def _leaves(self) -> int:
        least = self.least_radius
        area = 2 * math.pi * math.log(_LARGEST / least) / (least**-2 - _LARGEST**-2)
        return math.ceil(math.log(_UNCOVERED) / math.log1p(-area))
