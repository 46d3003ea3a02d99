"""What every objective provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn

from cltheory_core.encoders.base import Network
from cltheory_core.metrics import Metric
from cltheory_core.registry import Kind, Part

LOSS = Metric("train.loss", "The training loss, averaged over the steps since the last point.")


class Learner(nn.Module, ABC):
    """One trial's whole trainable state: its network, and its objective's own heads and buffers.

    `forward` is written for one trial and runs under vmap for a pack. It must therefore draw no
    random numbers, index by no boolean mask, and read from a buffer whatever differs within a pack.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    @abstractmethod
    def forward(self, views: Tensor, noise: Tensor | None) -> dict[str, Tensor]:
        """The objective's curves as scalars, for views of shape (2, N, ...)."""

    def after_step(self) -> None:
        """Called after each update, outside vmap and autograd. Change tensors in place."""


class Objective(Part, ABC):
    """A training criterion."""

    kind: ClassVar[Kind] = "objective"
    meaning_of_d: ClassVar[str]
    meaning_of_n: ClassVar[str]
    curves: ClassVar[tuple[Metric, ...]] = (LOSS,)
    varies_in_pack: ClassVar[frozenset[str]] = frozenset()
    """The options that the learner keeps in buffers, so that a pack's members may differ."""

    @abstractmethod
    def build(self, network: Network, d: int) -> Learner: ...

    def draw_noise(self, n: int, d: int, generator: torch.Generator) -> Tensor | None:
        """The random numbers that one evaluation of the loss needs, if any."""
        return None
