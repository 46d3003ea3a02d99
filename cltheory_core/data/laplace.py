import math

import torch

from cltheory_core.data.base import Samples
from cltheory_core.data.synthetic import SyntheticDataset
from cltheory_core.registry import register
from cltheory_core.streams import uniform


@register
class Laplace(SyntheticDataset):
    """Independent Laplace coordinates with mean 0 and variance 1."""

    name = "laplace"

    def draw(self, count: int, generator: torch.Generator) -> Samples:
        # The difference of two exponentials. log(1 - U) is finite, since U < 1.
        first, second = torch.log1p(-uniform(generator, 2, count, self.dim))
        return Samples((first - second) / math.sqrt(2))
