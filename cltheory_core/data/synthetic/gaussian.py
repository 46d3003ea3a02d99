import torch
from torch import Tensor

from cltheory_core.data.base import Samples
from cltheory_core.data.synthetic.base import LinearEnergyLaw
from cltheory_core.part import register
from cltheory_core.streams import normal
from cltheory_core.theory.nce import GAUSSIAN, Energy


@register
class Gaussian(LinearEnergyLaw):
    """Independent standard normal coordinates: the only data on which eta2 is known exactly."""

    name = "gaussian"
    standard_gaussian = True

    def draw(self, count: int, generator: torch.Generator) -> Samples:
        return Samples(normal(generator, count, self.dim))

    def exact_energy(self) -> tuple[Energy, Tensor]:
        return GAUSSIAN, torch.eye(self.dim, dtype=torch.double)
