import math

import torch
from pydantic import Field

from cltheory_core.data.base import Moments, Samples
from cltheory_core.data.noise_images import NoiseImages
from cltheory_core.registry import register
from cltheory_core.streams import uniform

_LARGEST, _UNCOVERED, _TESTS_PER_PASS = 0.5, 1e-3, 1 << 22


@register
class DeadLeaves(NoiseImages):
    """Opaque discs of uniformly random colours, each hiding those beneath it.

    Radii have the scale-free density r^-3, up to half the image's side. There are enough discs to
    cover all but a thousandth of the image, and the rest has one more random colour.
    """

    name = "dead_leaves"

    least_radius: float = Field(0.0625, ge=0.01, le=0.25)
    """As a share of the side. Halving it takes about three times the discs, and the time."""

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
