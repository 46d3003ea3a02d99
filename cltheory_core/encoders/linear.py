import math

from torch import nn

from cltheory_core.encoders.base import Encoder, Network
from cltheory_core.part import register


@register
class Linear(Encoder):
    """One matrix on the flattened input. Its features are its embedding."""

    name = "linear"
    may_have_batch_norm = False

    bias: bool = False
    """Whether a learned bias is added."""

    def build(self, shape: tuple[int, ...], d: int) -> Network:
        backbone = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), d, bias=self.bias))
        return Network(backbone, nn.Identity())

    def widest_embedding(self, shape: tuple[int, ...]) -> int:
        return math.prod(shape)
