import functools
import math

import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.data.base import Moments, Samples, Source
from cltheory_core.data.synthetic.base import LawSource, LinearEnergyLaw
from cltheory_core.part import register
from cltheory_core.streams import uniform
from cltheory_core.theory.nce import ICA, Energy


@register
class Laplace(LinearEnergyLaw):
    """Independent Laplace coordinates with mean 0 and variance 1."""

    name = "laplace"

    def draw(self, count: int, generator: torch.Generator) -> Samples:
        # The difference of two exponentials. log(1 - U) is finite, since U < 1.
        first, second = torch.log1p(-uniform(generator, 2, count, self.dim))
        return Samples((first - second) / math.sqrt(2))

    def exact_energy(self) -> tuple[Energy, Tensor]:
        return ICA, torch.eye(self.dim, dtype=torch.double)


@register
class MixedLaplace(LinearEnergyLaw):
    """The ICA model: x = As, for independent Laplace sources s of variance 1.

    Every seed sees the same A. The coordinates of x have variance 1 on average.
    """

    name = "mixed_laplace"

    dim: int = Field(4, ge=1, le=4096)
    """Number of sources, and of coordinates."""
    condition: float = Field(3.0, ge=1, le=1000)
    """The condition number of A. Its singular values are spaced geometrically."""

    def open(self, device: torch.device) -> Source:
        mixing = _mixing(self.dim, self.condition).float().to(device)  # So that no step copies it.
        return LawSource(functools.partial(_draw, mixing), self.moments().to(device))

    def draw(self, count: int, generator: torch.Generator) -> Samples:
        mixing = _mixing(self.dim, self.condition).float()
        return _draw(mixing.to(generator.device), count, generator)

    def moments(self) -> Moments:
        return Moments(torch.zeros(self.dim), _mixing(self.dim, self.condition).norm(dim=1).float())

    def exact_energy(self) -> tuple[Energy, Tensor]:
        return ICA, _mixing(self.dim, self.condition).inverse()


def _draw(mixing: Tensor, count: int, generator: torch.Generator) -> Samples:
    return Samples(Laplace(dim=len(mixing)).draw(count, generator).x @ mixing.T)


@functools.lru_cache(maxsize=8)
def _mixing(dim: int, condition: float) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    left, right = (
        torch.nn.init.orthogonal_(torch.empty(dim, dim, dtype=torch.double), generator=generator)
        for _ in range(2)
    )
    gains = condition ** -torch.linspace(0, 1, dim, dtype=torch.double)
    return left * (gains / gains.square().mean().sqrt()) @ right
