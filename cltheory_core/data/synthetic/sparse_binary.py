import math

import torch
from pydantic import Field

from cltheory_core.data.base import DataInfo, Moments, Samples
from cltheory_core.data.synthetic.base import SyntheticDataset
from cltheory_core.part import register
from cltheory_core.streams import uniform


@register
class SparseBinary(SyntheticDataset):
    """Independent coordinates that are 1 with a small probability, and 0 otherwise."""

    name = "sparse_binary"

    density: float = Field(0.05, gt=0, lt=1)
    """Probability that a coordinate is 1."""

    @property
    def info(self) -> DataInfo:
        return DataInfo(shape=(self.dim,), family="binary")

    def draw(self, count: int, generator: torch.Generator) -> Samples:
        return Samples((uniform(generator, count, self.dim) < self.density).float())

    def moments(self) -> Moments:
        sd = math.sqrt(self.density * (1 - self.density))
        return Moments(torch.full((self.dim,), self.density), torch.full((self.dim,), sd))
