import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.augmentations.contexts import NearbyContext
from cltheory_core.data.base import DataInfo, Samples
from cltheory_core.part import register
from cltheory_core.problems import Problem

_TIE_BREAK = 1e-9


@register
class Knn(NearbyContext):
    """Replaces a sample with one of its k nearest training samples, chosen uniformly.

    The strength is the probability of a replacement. Distances are between standardised features. A
    training sample is its own nearest neighbour, and ties go to the earlier sample.
    """

    name = "knn"

    k: int = Field(30, ge=1)
    """Number of neighbours."""

    def conflicts(self, data: DataInfo) -> list[Problem]:
        if data.train_size is None or self.k <= data.train_size:
            return []
        cause = f"{self.k} is more than the {data.train_size} training samples"
        return [Problem("knn.k", cause, "use fewer neighbours")]

    def transitions(self, samples: Samples) -> Tensor:
        empty = self._squares.new_zeros(len(samples.x), len(self._squares))
        return empty.scatter_(1, self._nearest(samples.x), 1 / self.k)

    def _choose(self, samples: Samples, quantiles: Tensor) -> Tensor:
        return self._nearest(samples.x).gather(1, (quantiles * self.k).long())

    def _nearest(self, x: Tensor) -> Tensor:
        count, features = self._coordinates.shape
        order = torch.linspace(0, _TIE_BREAK * features, count, dtype=torch.double, device=x.device)
        return self._remoteness(x, order).topk(self.k, largest=False).indices


@register
class Rbf(NearbyContext):
    """Replaces x with a training sample a, drawn with weight exp(-|x - a|^2 / (2 h^2)).

    The strength is the probability of a replacement. Distances are between standardised features.
    """

    name = "rbf"

    bandwidth: float = Field(0.2, ge=1e-4, le=1000)
    """h, as a fraction of the root mean square distance between two training samples."""

    def transitions(self, samples: Samples) -> Tensor:
        squared_distance = (2 * self._squares.mean()).clamp(min=1e-30)
        return (self._remoteness(samples.x) / (-2 * self.bandwidth**2 * squared_distance)).softmax(
            1
        )
