import math

import torch
from torch import Tensor

from cltheory_core.augmentations.base import Augmentation
from cltheory_core.data.base import Dataset, Moments
from cltheory_core.registry import register
from cltheory_core.streams import normal


@register
class GaussianChannel(Augmentation):
    """Mixes in Gaussian noise. The strength s is the noise's share of each feature's variance.

    view = mean + sqrt(1 - s) (x - mean) + sqrt(s) sd noise, so a view keeps the data's mean and
    variance. On images these are per channel, and a view may leave [0, 1]: put this stage last.
    """

    name = "gaussian_channel"

    def draw(self, shape: torch.Size, generator: torch.Generator) -> Tensor:
        return normal(generator, *shape)

    def apply(self, x: Tensor, draws: Tensor, strength: float, moments: Moments) -> Tensor:
        kept = torch.lerp(moments.mean, x, math.sqrt(1 - strength))
        return kept.addcmul_(draws, moments.sd, value=math.sqrt(strength))

    def eta2(self, dataset: Dataset, strength: float) -> float | None:
        return 1 - strength if dataset.standard_gaussian else None
