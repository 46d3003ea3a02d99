"""Linear maps of fixed features that are solved for, and not trained."""

import math
from contextlib import ExitStack
from typing import Literal

import torch
from torch import Tensor, nn

from cltheory_core.data.base import DataInfo
from cltheory_core.encoders.base import Encoder, Network
from cltheory_core.encoders.fourier_power import Powers
from cltheory_core.part import register

SOLVERS = ("waterfilling", "pca_whitening")


class SolvedHead(nn.Module):
    """weight (features - mean). It gives zeros until it is solved."""

    mean: Tensor
    weight: Tensor
    solved: Tensor

    def __init__(self, features: int, d: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("weight", torch.zeros(d, features))
        self.register_buffer("solved", torch.zeros((), dtype=torch.bool))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) @ self.weight.T


def head_input(network: Network, x: Tensor) -> tuple[Tensor, Tensor]:
    """The features, and z. If a head is solved, they are the fixed ones that it reads."""
    seen: list[Tensor] = []
    with ExitStack() as hooks:
        for head in (layer for layer in network.modules() if isinstance(layer, SolvedHead)):
            hooks.enter_context(head.register_forward_pre_hook(lambda _, given: seen.extend(given)))
        z = network.projector(features := network.features(x))
    return seen[0] if seen else features, z


class SolvedEncoder(Encoder):
    """Its features are its embedding, so that a probe reads the solution."""

    features: Literal["fourier_power", "inputs"]

    def build(self, shape: tuple[int, ...], d: int) -> Network:
        fixed = Powers(shape) if self.features == "fourier_power" else nn.Flatten()
        head = SolvedHead(self.widest_embedding(shape), d)
        return Network(nn.Sequential(fixed, head), nn.Identity())

    def widest_embedding(self, shape: tuple[int, ...]) -> int:
        return Powers(shape).count if self.features == "fourier_power" else math.prod(shape)

    def needs(self, data: DataInfo) -> str | None:
        if self.features == "inputs" or data.is_image:
            return None
        return f"images (or {self.name}.features: inputs)"


@register
class Waterfilling(SolvedEncoder):
    """GUPA's exact optimum on fixed features, for the trial's augmentation and temperature.

    It is solved in closed form, with no training steps. For another encoder's features, use
    `projector: waterfilling`.
    """

    name = "waterfilling"

    features: Literal["fourier_power", "inputs"] = "fourier_power"
    """The fixed features: those of the `fourier_power` encoder, or the flattened input."""


@register
class PcaWhitening(SolvedEncoder):
    """The top d principal components of fixed features of clean samples, scaled to equal variance.

    It is solved in closed form, with no training steps. For another encoder's features, use
    `projector: pca_whitening`.
    """

    name = "pca_whitening"

    features: Literal["fourier_power", "inputs"] = "inputs"
    """The fixed features: those of the `fourier_power` encoder, or the flattened input."""
