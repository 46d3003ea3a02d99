from typing import Self

import torch
from pydantic import Field, model_validator

from cltheory_core.data.base import DataInfo, Moments, Samples
from cltheory_core.data.synthetic.base import LawDataset
from cltheory_core.part import register
from cltheory_core.streams import normal


@register
class PairedGaussian(LawDataset):
    """Pairs of standard Gaussian vectors, whose first `shared` coordinates are correlated.

    Their mutual information is -(shared / 2) log(1 - correlation^2) nats: 4.09 by default.
    """

    name = "paired_gaussian"

    dim: int = Field(32, ge=1, le=1 << 20)
    """Number of coordinates of the first side."""
    dim2: int = Field(24, ge=1, le=1 << 20)
    """Number of coordinates of the second side."""
    shared: int = Field(8, ge=0)
    """Number of coordinates that have a partner on the other side."""
    correlation: float = Field(0.8, ge=0, lt=1)
    """The correlation of each shared coordinate with its partner."""

    @model_validator(mode="after")
    def _fits_both_sides(self) -> Self:
        if self.shared > (most := min(self.dim, self.dim2)):
            raise ValueError(f"dataset.shared is {self.shared}, and a side has only {most}")
        return self

    @property
    def info(self) -> DataInfo:
        return DataInfo(shape=(self.dim + self.dim2,), widths=(self.dim, self.dim2))

    @property
    def correlations(self) -> list[float]:
        return [self.correlation] * self.shared

    def moments(self) -> Moments:
        return Moments(torch.zeros(self.info.shape), torch.ones(self.info.shape))

    def draw(self, count: int, generator: torch.Generator) -> Samples:
        x = normal(generator, count, *self.info.shape)
        partners = x[:, self.dim : self.dim + self.shared]
        partners.mul_((1 - self.correlation**2) ** 0.5).add_(self.correlation * x[:, : self.shared])
        return Samples(x)
