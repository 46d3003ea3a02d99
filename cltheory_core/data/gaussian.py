import torch

from cltheory_core.data.base import Samples
from cltheory_core.data.synthetic import SyntheticDataset
from cltheory_core.registry import register
from cltheory_core.streams import normal


@register
class Gaussian(SyntheticDataset):
    """Independent standard normal coordinates: the only data on which eta2 is known exactly."""

    name = "gaussian"
    standard_gaussian = True

    def draw(self, count: int, generator: torch.Generator) -> Samples:
        return Samples(normal(generator, count, self.dim))
