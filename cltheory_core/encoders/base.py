"""What every encoder provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ClassVar, TypeAlias

import torch
from torch import Tensor, nn

from cltheory_core.data.base import DataInfo, Moments
from cltheory_core.part import Kind, Part
from cltheory_core.precision import run_layers
from cltheory_core.problems import Problem
from cltheory_core.training_options import Training

Runner: TypeAlias = "Callable[[Network, Tensor], Tensor] | None"
_runner: ContextVar[Runner] = ContextVar("runner", default=None)


@contextmanager
def passes_through(runner: Runner) -> Iterator[None]:
    """Within this, calling a network calls `runner`, which may divide the batch."""
    token = _runner.set(runner)
    try:
        yield
    finally:
        _runner.reset(token)


class Network(nn.Module):
    """A backbone followed by a projector. `Encoder.build` and `load_network` return one.

    Calling the network maps a batch of inputs to embeddings of shape (n, d). If the data set
    standardises its inputs, cltheory adds that step before the backbone.

    Args:
        backbone: The module that maps inputs to features, of shape (n, features).
        projector: The module that maps features to embeddings.

    Example:
        >>> import torch
        >>> from cltheory import Network
        >>> network = Network(torch.nn.Linear(5, 16), torch.nn.Linear(16, 3))
        >>> x = torch.zeros(10, 5)
        >>> network.features(x).shape, network(x).shape
        (torch.Size([10, 16]), torch.Size([10, 3]))
    """

    def __init__(self, backbone: nn.Module, projector: nn.Module) -> None:
        super().__init__()
        self.standardise: nn.Module = nn.Identity()
        self.backbone = backbone
        self.projector = projector
        self.side: tuple[Sequence[int], int] | None = None
        """Of a tower: the widths of a pair's two sides, and which is its own."""

    @property
    def towers(self) -> Sequence[Network]:
        """The networks that give one embedding each."""
        return (self,)

    def features(self, x: Tensor) -> Tensor:
        """Return the backbone's output for a batch of inputs `x`, before the projector."""
        if self.side and x.shape[1] == sum(widths := self.side[0]):
            x = x.split_with_sizes([*widths], dim=1)[self.side[1]]
        return run_layers(self.backbone, self.standardise(x))

    def forward(self, x: Tensor) -> Tensor:
        """Return the embeddings z of a batch of inputs `x`, of shape (n, d)."""
        if runner := _runner.get():
            return runner(self, x)
        return run_layers(self.projector, self.features(x))


class Towers(Network):
    """A network for each side of paired data. Each takes its own side, or both side by side."""

    def __init__(self, first: Network, second: Network, widths: Sequence[int]) -> None:
        super().__init__(nn.Identity(), nn.Identity())
        self.first, self.second, self._width = first, second, sum(widths)
        first.side, second.side = (widths, 0), (widths, 1)

    @property
    def towers(self) -> Sequence[Network]:
        return self.first, self.second

    def features(self, x: Tensor) -> Tensor:
        raise TypeError("each tower has its own features: use .first.features or .second.features")

    def forward(self, x: Tensor) -> Tensor:
        """From n pairs, the n embeddings of the first side and then the n of the second."""
        if x.shape[1] != self._width:
            raise ValueError("each side has its own tower: call .first(x) and .second(x2)")
        return torch.cat([self.first(x), self.second(x)])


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
    """An architecture.

    Subclass this to add an encoder, and define `build` and `widest_embedding`. You may also define
    `needs`, `packable` and `claims`. Each pydantic field of the subclass is an option that a spec
    can sweep. docs/extending.md has the rules for every part.

    Example:
        >>> from torch import nn
        >>> from cltheory import Encoder, Network, configure, train
        >>> class Shallow(Encoder):
        ...     width: int = 16
        ...     def build(self, shape, d):
        ...         backbone = nn.Sequential(nn.Linear(shape[0], self.width), nn.Tanh())
        ...         return Network(backbone, nn.Linear(self.width, d))
        ...     def widest_embedding(self, shape):
        ...         return self.width
        >>> config = configure({"encoder": Shallow, "shallow.width": 8, "d": 4, "steps": 5})
        >>> train([config], analysers={})[0].network.projector
        Linear(in_features=8, out_features=4, bias=True)
    """

    kind: ClassVar[Kind] = "encoder"
    takes_raw_inputs: ClassVar[bool] = False
    """Whether it normalises inputs in its own way, so that the data's moments must stay out."""
    may_have_batch_norm: ClassVar[bool] = True
    """Whether it may have BatchNorm, so that `micro_batch` makes another network of it."""
    has_free_vectors: ClassVar[bool] = False
    """Whether it knows only one batch's samples, each by a one-hot row that says which it is."""

    @abstractmethod
    def build(self, shape: tuple[int, ...], d: int) -> Network:
        """Create an untrained network.

        Initialise the weights with torch's global generator, which is seeded for the trial. This
        method must also work on the meta device, where cltheory uses it to measure the network.

        Args:
            shape: The shape of one sample: (features,) or (channels, height, width).
            d: The dimension of the embedding.

        Returns:
            A network that maps a batch of such samples to embeddings of shape (n, d).
        """

    @abstractmethod
    def widest_embedding(self, shape: tuple[int, ...]) -> int:
        """Return the most dimensions that the embedding can span, for samples of this `shape`.

        This is usually the width of the last hidden layer. A trial with a larger d gets a warning.
        """

    def needs(self, data: DataInfo) -> str | None:
        """Return None if this encoder suits `data`, or else what it needs, such as `images`."""
        return None

    def conflicts(self, training: Training, data: DataInfo) -> list[Problem]:
        """Why its options do not fit these, or this data."""
        return []

    def least_side(self, shape: tuple[int, ...]) -> int | None:
        """If it takes images smaller than these: their sides must be multiples of this."""
        return None

    def trial_defaults(self) -> Mapping[str, str | float]:
        """Its own defaults for the training options."""
        return {}
