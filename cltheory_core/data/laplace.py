import math

import torch
from torch import Tensor

from cltheory_core.data.base import Samples
from cltheory_core.data.synthetic import LinearEnergyLaw
from cltheory_core.registry import register
from cltheory_core.streams import uniform
from cltheory_core.theory.energies import ICA, Energy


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
