"""Blurs that multiply each frequency by a fixed gain, so that theory can be held against them."""

import math
from abc import abstractmethod

import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.augmentations.base import ImageAugmentation, Strength, per_row
from cltheory_core.data.base import Moments
from cltheory_core.part import register
from cltheory_core.theory.gupa import radial_frequencies

_HIGHEST, _ROUNDING = math.sqrt(0.5), 1e-6


class LowPass(ImageAugmentation):
    """A circular convolution, which is the same for every view."""

    is_random = False

    @abstractmethod
    def gains(self, frequencies: Tensor, strength: Strength) -> Tensor:
        """Of the amplitude, at these |k| in cycles per pixel."""

    def draw(self, shape: torch.Size, generator: torch.Generator) -> Tensor:
        return torch.empty(shape[0], 0, device=generator.device)

    def apply(self, x: Tensor, draws: Tensor, strength: Strength, moments: Moments) -> Tensor:
        height, width = x.shape[-2:]
        frequencies = radial_frequencies(height, width, x.device)[:, : width // 2 + 1]
        kept = torch.fft.rfft2(x) * self.gains(frequencies, per_row(strength, x))
        blurred: Tensor = torch.fft.irfft2(kept, (height, width))
        return blurred


@register
class IdealBlur(LowPass):
    """Removes every frequency above a cut-off, and leaves the rest as they are.

    It is not random, so if it is the only augmentation, set `anchor: clean` to make the two views
    differ.
    """

    name = "ideal_blur"

    cutoff: float = Field(0.25, ge=0, le=0.7)
    """The cut-off at strength 1, in cycles per pixel. It falls linearly with the strength, from the
    highest possible frequency, 0.707."""

    def gains(self, frequencies: Tensor, strength: Strength) -> Tensor:
        return frequencies <= _HIGHEST + strength * (self.cutoff - _HIGHEST) + _ROUNDING


@register
class GaussianBlur(LowPass):
    """A fixed, circular Gaussian blur, whose gain at frequency k is exp(-2 (pi sigma |k|)^2).

    It is not random, so if it is the only augmentation, set `anchor: clean` to make the two views
    differ. `blur` is SimCLR's random blur.
    """

    name = "gaussian_blur"

    sigma: float = Field(1.0, ge=0, le=1000)
    """The blur's standard deviation at strength 1, in pixels. It is proportional to the
    strength."""

    def gains(self, frequencies: Tensor, strength: Strength) -> Tensor:
        return torch.exp(-2 * (math.pi * strength * self.sigma * frequencies).square())
