"""What every objective provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from cltheory_core.data.base import DataInfo, Dataset
from cltheory_core.encoders.base import Encoder, Network
from cltheory_core.metrics import TASK, Metric
from cltheory_core.part import Kind, Part
from cltheory_core.problems import Problem
from cltheory_core.training_options import Training

LOSS = Metric(
    "train.loss",
    "The training loss, averaged over the steps since the last point.",
    scale_set_by=("objective", "temperature", *TASK),
)


class Batch(NamedTuple):
    """One trial's inputs for one step."""

    views: Tensor
    """Two of each sample, unless the objective asks for more: (2, N, ...). For one that takes none,
    (1, N, ...) samples."""
    labels: Tensor | None
    noise: Tensor | None
    """What the objective's `batch_side_input` gave: its `draw_noise`, unless it says otherwise."""
    small_views: Tensor | None = None
    """Small crops at a lower resolution, if the objective asks for any: (count, N, ...)."""

    def to(self, device: torch.device) -> Batch:
        return Batch._make(None if t is None else t.to(device) for t in self)

    def row(self, member: int) -> Batch:
        """One member's, of a pack's stacked batches."""
        return Batch._make(None if t is None else t[member] for t in self)


class SmallCrops(NamedTuple):
    copies: int
    side: float
    """As a share of the image's."""
    areas: tuple[float, float]
    """The least and the greatest share of the image that one covers."""

    def size(self, shape: Sequence[int]) -> list[int]:
        return [max(1, round(self.side * pixels)) for pixels in shape[1:]]


class BatchRecipe(NamedTuple):
    """What an objective trains on."""

    views: bool = True
    """Views of each sample. Without them a trial has no augmentation."""
    fixed: bool = False
    """One batch of clean samples for all steps, with one side input. Both are made on the CPU."""
    passes: float = 2
    """How many inputs the network gets, for each of the N samples."""
    copies: int = 2
    """How many views of the full size, if it takes any."""
    small: SmallCrops | None = None


class Cost(NamedTuple):
    """What one evaluation of a loss takes beside the network, to within a small factor."""

    floats: int
    products: int


def embed_views(network: Network, views: Tensor) -> Tensor:
    z: Tensor = network(views.flatten(0, 1)).unflatten(0, (-1, views.shape[1]))
    return z


class Learner(nn.Module, ABC):
    """One trial's whole trainable state: its network, and its objective's own heads and buffers.

    `forward` is written for one trial and runs under vmap for a pack. It must therefore draw no
    random numbers, index by no boolean mask, and read from a buffer whatever differs within a pack.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.progress = 0.0
        """For `after_step`: the share of the trial's steps that came before this one."""

    @abstractmethod
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The objective's curves, as scalars."""

    def embed(self, batch: Batch) -> Tensor:
        """z of all views, or of a pair's two sides: (2, N, d). Those of one size take one pass."""
        z = embed_views(self.network, batch.views)
        if batch.small_views is None:
            return z
        return torch.cat([z, embed_views(self.network, batch.small_views)])

    def phase(self) -> Hashable:
        """Whatever Python state `forward` reads. A CUDA graph is captured anew when it changes."""
        return None

    def after_step(self) -> None:
        """Called after each update, outside vmap and autograd. Change tensors in place."""


class Classifying(Learner):
    """A learner that may predict classes by one linear layer on the embedding."""

    @abstractmethod
    def linear_classifier(self) -> nn.Linear | None: ...


def classifier_of(learner: Learner | None) -> nn.Linear | None:
    return learner.linear_classifier() if isinstance(learner, Classifying) else None


class Objective(Part, ABC):
    """A training criterion."""

    kind: ClassVar[Kind] = "objective"
    meaning_of_d: ClassVar[str]
    meaning_of_n: ClassVar[str]
    curves: ClassVar[tuple[Metric, ...]] = (LOSS,)
    sets_loss_scale: ClassVar[tuple[str, ...]] = ()
    """Its options, and perhaps d, across which its `loss_terms` cannot be compared."""
    couples_samples: ClassVar[bool] = True
    """Whether a sample's loss depends on the rest of its batch, so that N sets the scale too."""
    loss_terms: ClassVar[tuple[str, ...]] = (LOSS.name,)
    varies_in_pack: ClassVar[frozenset[str]] = frozenset()
    """The options that the learner keeps in buffers, so that a pack's members may differ."""
    d_is_data_dimension: ClassVar[bool] = False
    """Whether it models the data's density, and so shapes no embedding."""
    contrastive: ClassVar[bool] = False
    """Whether its loss tends, as N grows, to alignment plus uniformity on the sphere. It then gets
    the claims about InfoNCE's embedding."""
    two_towers: ClassVar[bool] = False
    """Whether it trains on paired data, with a network for each side."""

    @abstractmethod
    def build(self, network: Network, d: int, data: DataInfo) -> Learner: ...

    def needs(self, data: DataInfo) -> str | None:
        """The kind of data that this needs, if `data` is not of that kind."""
        return None

    def conflicts(self, n: int, d: int) -> list[Problem]:
        """Why it cannot run at this N and d."""
        return []

    def cost(self, n: int, d: int) -> Cost:
        """For sizing packs."""
        return Cost(floats=16 * n * d, products=n * d**2)

    def draw_noise(self, n: int, d: int, generator: torch.Generator) -> Tensor | None:
        """The random numbers that one evaluation of the loss needs, if any."""
        return None

    def batch_recipe(self) -> BatchRecipe:
        return BatchRecipe(views=not self.two_towers)

    def batch_side_input(
        self, x: Tensor, standardise: nn.Module, d: int, generator: torch.Generator
    ) -> Tensor | None:
        """What the loss needs of these clean samples that no weight affects. It is outside vmap."""
        return self.draw_noise(len(x), d, generator)

    def cautions(self, dataset: Dataset, training: Training) -> Iterable[str]:
        """Why its numbers are likely to mislead on this data, or with these options."""
        return ()

    def trial_defaults(self) -> Mapping[str, str | float]:
        """Its own defaults for the data set, the encoder and the training options."""
        return {}

    def network_conflicts(
        self, encoder: Encoder, training: Training, data: DataInfo
    ) -> list[Problem]:
        """Why it cannot train this network."""
        return []


class Directional(Objective):
    """An objective whose loss may be of cosines, and so blind to the embedding's length."""

    def compares_cosines(self) -> bool:
        return True
