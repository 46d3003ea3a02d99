import math
from typing import Literal

from pydantic import Field
from torch import Tensor, nn

from cltheory_core.encoders.base import Encoder, Network
from cltheory_core.part import register

_ACTIVATIONS = {"tanh": nn.Tanh, "gelu": nn.GELU, "relu": nn.ReLU}


class _Skip(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.layers(x)
        return x + change


@register
class ResidualMlp(Encoder):
    """An MLP in which each hidden layer after the first adds to its own input.

    The last sum is the features, and a linear layer projects them to d.
    """

    name = "residual_mlp"
    may_have_batch_norm = False

    width: int = Field(256, ge=1, le=65536)
    """Units in each hidden layer."""
    depth: int = Field(3, ge=1, le=64)
    """Number of hidden layers."""
    activation: Literal["tanh", "gelu", "relu"] = "tanh"
    """The nonlinearity of each hidden layer."""

    def build(self, shape: tuple[int, ...], d: int) -> Network:
        width, activation = self.width, _ACTIVATIONS[self.activation]
        backbone = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), width), activation())
        backbone.extend(_Skip(nn.Linear(width, width), activation()) for _ in range(self.depth - 1))
        return Network(backbone, nn.Linear(width, d))

    def widest_embedding(self, shape: tuple[int, ...]) -> int:
        return self.width
