import itertools
import math

from pydantic import Field
from torch import nn

from cltheory_core.encoders.base import Encoder, Network
from cltheory_core.part import register


@register
class Mlp(Encoder):
    """ReLU layers on the flattened input give the features. A linear layer projects them to d."""

    name = "mlp"
    may_have_batch_norm = False

    width: int = Field(256, ge=1, le=65536)
    """Units in each hidden layer."""
    depth: int = Field(2, ge=1, le=64)
    """Number of hidden layers."""

    def build(self, shape: tuple[int, ...], d: int) -> Network:
        backbone = nn.Sequential(nn.Flatten())
        for inputs, outputs in itertools.pairwise([math.prod(shape), *[self.width] * self.depth]):
            backbone.append(nn.Linear(inputs, outputs)).append(nn.ReLU())
        return Network(backbone, nn.Linear(self.width, d))

    def widest_embedding(self, shape: tuple[int, ...]) -> int:
        return self.width
