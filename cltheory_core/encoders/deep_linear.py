"""The network of Wang et al., arXiv 2311.02960, in which the laws of depth are proved."""

import itertools
import math

from pydantic import Field
from torch import nn

from cltheory_core.encoders.base import Encoder, Network
from cltheory_core.part import register


def orthogonal_layer(inputs: int, outputs: int, scale: float = 1) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    if not layer.weight.is_meta:
        nn.init.orthogonal_(layer.weight, scale)
    return layer


class _OrthogonalNetwork(Network):
    def __init__(self, backbone: nn.Module, scale: float) -> None:
        super().__init__(backbone, nn.Identity())
        self.scale = scale


def linear_head(network: Network, d: int, outputs: int) -> nn.Linear:
    """A supervised objective's last layer. On a deep linear network it is one more of its own."""
    if isinstance(network, _OrthogonalNetwork):
        return orthogonal_layer(d, outputs, network.scale)
    return nn.Linear(d, outputs)


@register
class DeepLinear(Encoder):
    """A product of matrices on the flattened input, each with d outputs and no bias.

    Each matrix starts as a multiple of a random orthogonal matrix. A supervised objective's head
    starts in the same way, and also has no bias. Its features are its embedding.
    """

    name = "deep_linear"
    may_have_batch_norm = False

    depth: int = Field(4, ge=1, le=64)
    """Number of matrices, without the head."""
    scale: float = Field(0.3, gt=0, le=10)
    """The initial value of every singular value of each matrix."""

    def build(self, shape: tuple[int, ...], d: int) -> Network:
        widths = itertools.pairwise([math.prod(shape), *[d] * self.depth])
        layers = (orthogonal_layer(inputs, outputs, self.scale) for inputs, outputs in widths)
        return _OrthogonalNetwork(nn.Sequential(nn.Flatten(), *layers), self.scale)

    def widest_embedding(self, shape: tuple[int, ...]) -> int:
        return math.prod(shape)
