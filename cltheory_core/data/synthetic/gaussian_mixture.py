import functools
import math

import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.data.base import DataInfo, Moments, Samples, Source
from cltheory_core.data.synthetic.base import KnownDensity
from cltheory_core.part import register
from cltheory_core.streams import normal


@register
class GaussianMixture(KnownDensity):
    """Equally likely isotropic Gaussians, labelled by component. Every seed sees the same centres.

    The mixture has mean 0, and variance 1 on average over its coordinates.
    """

    name = "gaussian_mixture"

    components: int = Field(25, ge=2, le=65536)
    """Number of components."""
    separation: float = Field(0.5, ge=0, lt=1)
    """Fraction of the variance that lies between the components."""

    @property
    def info(self) -> DataInfo:
        return DataInfo(shape=(self.dim,), classes=self.components, family="mixture")

    def open(self, device: torch.device) -> Source:
        source = super().open(device)
        # Cached now, so that no step copies them from the host.
        _unit_centres(self.components, self.dim, source.moments.mean.device)
        return source

    def draw(self, count: int, generator: torch.Generator) -> Samples:
        device = generator.device
        labels = torch.randint(self.components, (count,), generator=generator, device=device)
        centres = _unit_centres(self.components, self.dim, device)[labels]
        within = normal(generator, count, self.dim)
        x = math.sqrt(self.separation) * centres + math.sqrt(1 - self.separation) * within
        return Samples(x, labels)

    def log_density(self, x: Tensor) -> Tensor:
        centres = math.sqrt(self.separation) * _unit_centres(self.components, self.dim, x.device)
        variance = 1 - self.separation
        exponents = torch.cdist(x, centres.double()).square() / (-2 * variance)
        volume = self.dim / 2 * math.log(2 * math.pi * variance)
        return exponents.logsumexp(dim=1) - math.log(self.components) - volume

    def moments(self) -> Moments:
        centres = _unit_centres(self.components, self.dim, torch.device("cpu"))
        variance = self.separation * centres.square().mean(0) + 1 - self.separation
        within = torch.tensor(math.sqrt(1 - self.separation))
        components = Moments(math.sqrt(self.separation) * centres, within)
        return Moments(torch.zeros(self.dim), variance.sqrt(), components)


@functools.lru_cache(maxsize=8)
def _unit_centres(components: int, dim: int, device: torch.device) -> Tensor:
    """Fixed random centres with mean 0 and mean square 1, the same on every device."""
    centres = normal(torch.Generator().manual_seed(0), components, dim)
    centres -= centres.mean(0)
    return (centres / centres.square().mean().sqrt()).to(device)
