import torch
from torch import Tensor

from cltheory_core.augmentations.contexts import FiniteContext
from cltheory_core.data.base import DataInfo, Samples
from cltheory_core.part import register


@register
class SameLabel(FiniteContext):
    """Replaces a sample with a training sample of the same class, chosen uniformly.

    The strength is the probability of a replacement. A held-out sample of a class that training
    lacks may get any training sample.
    """

    name = "same_label"

    def needs(self, data: DataInfo) -> str | None:
        return super().needs(data) or (
            data.lack_of_labels() if data.classes else "samples with classes"
        )

    def transitions(self, samples: Samples) -> Tensor:
        if samples.y is None or self.points.y is None:
            raise ValueError("same_label needs labels")
        alike = samples.y[:, None] == self.points.y
        alike |= ~alike.any(dim=1, keepdim=True)
        return alike / alike.sum(dim=1, keepdim=True, dtype=torch.double)
