"""One side of a network's projector, as a network of its own."""

from __future__ import annotations

from torch import Tensor, nn

from cltheory_core.encoders.base import Network
from cltheory_core.metrics import Layer


class Side(Network):
    """Its features and its embedding are both that layer, so any analyser measures there."""

    def __init__(self, whole: Network, layer: Layer) -> None:
        super().__init__(whole if layer == "embedding" else _Features(whole), nn.Identity())


class _Features(nn.Module):
    def __init__(self, whole: Network) -> None:
        super().__init__()
        self.whole = whole

    def forward(self, x: Tensor) -> Tensor:
        return self.whole.features(x)
