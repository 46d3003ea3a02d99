"""What every encoder provides."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor, nn

from cltheory_core.data.base import DataInfo, Moments
from cltheory_core.part import Kind, Part
from cltheory_core.precision import run_layers


class Network(nn.Module):
    """inputs -> standardise -> backbone -> features -> projector -> embedding."""

    def __init__(self, backbone: nn.Module, projector: nn.Module) -> None:
        super().__init__()
        self.standardise: nn.Module = nn.Identity()
        self.backbone = backbone
        self.projector = projector

    def features(self, x: Tensor) -> Tensor:
        return run_layers(self.backbone, self.standardise(x))

    def forward(self, x: Tensor) -> Tensor:
        return run_layers(self.projector, self.features(x))


class Standardise(nn.Module):
    """Holds the data's moments as buffers, so that saved weights take raw inputs.

    A feature that is constant in training has no scale to measure it by, so it becomes 0.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, moments: Moments) -> None:
        super().__init__()
        self.register_buffer("mean", moments.mean.clone())
        self.register_buffer("scale", (1 / moments.sd).where(moments.sd > 0, 0))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) * self.scale


class Encoder(Part, ABC):
    """An architecture."""

    kind: ClassVar[Kind] = "encoder"
    takes_raw_inputs: ClassVar[bool] = False
    """Whether it normalises inputs in its own way, so that the data's moments must stay out."""

    @abstractmethod
    def build(self, shape: tuple[int, ...], d: int) -> Network:
        """A fresh network from samples of this shape to R^d, drawn from torch's global stream."""

    @abstractmethod
    def widest_embedding(self, shape: tuple[int, ...]) -> int:
        """The most dimensions that the embedding can span, whatever d is."""

    def needs(self, data: DataInfo) -> str | None:
        """The kind of data that this needs, if `data` is not of that kind."""
        return None
