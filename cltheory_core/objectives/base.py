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
    """One trial's inputs for one training step. `Learner.forward` receives one.

    Attributes:
        views: Two augmented views of each sample, of shape (2, N, ...). Some built-in objectives
            ask for more views, or for the clean samples alone, of shape (1, N, ...).
        labels: Each sample's label, of shape (N,), or None if the data has no labels.
        noise: What the objective's `draw_noise` returned for this step, or None.

    Example:
        >>> import torch
        >>> from cltheory import Batch
        >>> batch = Batch(views=torch.zeros(2, 16, 5), labels=None, noise=None)
        >>> first, second = batch.views
        >>> first.shape
        torch.Size([16, 5])
    """

    views: Tensor
    labels: Tensor | None
    noise: Tensor | None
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
    """The torch module that computes an objective's loss. `Objective.build` returns one.

    A learner holds all of one trial's trainable state: the network, and any heads or buffers that
    the objective adds. Subclass it and define `forward`. You may also define `after_step`.

    Args:
        network: The network to train, as `Objective.build` received it.

    Attributes:
        network: The same network. Calling it maps a batch of inputs to embeddings.

    Example:
        >>> import torch
        >>> from cltheory import Batch, Learner, Network
        >>> class Pull(Learner):
        ...     def forward(self, batch):
        ...         first, second = self.embed(batch)
        ...         return {"train.loss": (first - second).square().mean()}
        >>> learner = Pull(Network(torch.nn.Identity(), torch.nn.Linear(5, 3)))
        >>> learner(Batch(torch.ones(2, 16, 5), None, None))["train.loss"].item() < 1e-6
        True
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.progress = 0.0
        """For `after_step`: the share of the trial's steps that came before this one."""

    @abstractmethod
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Compute the loss of one trial on one batch.

        Draw no random numbers here: `Objective.draw_noise` supplies them as `batch.noise`. If the
        objective is `packable`, this runs under vmap. It must then use no boolean masks, and must
        read from a buffer any value that differs between the trials of a pack.

        Args:
            batch: The views, labels and noise of this step.

        Returns:
            Scalar tensors by name: `train.loss`, which is minimised, and each of the objective's
                `curves`.
        """

    def embed(self, batch: Batch) -> Tensor:
        """Return the embeddings z of the batch's views, of shape (2, N, d).

        For paired data, these are the embeddings of the two sides. Views of the same size go
        through the network in one pass.
        """
        z = embed_views(self.network, batch.views)
        if batch.small_views is None:
            return z
        return torch.cat([z, embed_views(self.network, batch.small_views)])

    def phase(self) -> Hashable:
        """Whatever Python state `forward` reads. A CUDA graph is captured anew when it changes."""
        return None

    def after_step(self) -> None:
        """Update any state that gradients do not train, such as a moving average of the weights.

        This is called after each optimiser step, outside vmap and autograd. Change tensors in
        place. By default it does nothing.
        """


class Classifying(Learner):
    """A learner that may predict classes by one linear layer on the embedding."""

    @abstractmethod
    def linear_classifier(self) -> nn.Linear | None: ...


def classifier_of(learner: Learner | None) -> nn.Linear | None:
    return learner.linear_classifier() if isinstance(learner, Classifying) else None


class Objective(Part, ABC):
    """A training criterion.

    Subclass this to add a loss. Set `meaning_of_d` and `meaning_of_n`, and define `build`. You may
    also define `draw_noise`, `needs`, `packable` and `claims`. Each pydantic field of the subclass
    is an option that a spec can sweep. docs/extending.md has the rules for every part.

    Attributes:
        meaning_of_d: What d is for this objective, in words.
        meaning_of_n: What N is for this objective, in words.
        curves: The metrics that the learner returns at each step, each named `train.NAME`.
        contrastive: Whether the loss tends, as N grows, to alignment plus uniformity on the sphere.
            If so, the objective gets verdicts on the claims about InfoNCE's embedding.
        two_towers: Whether it trains on paired data, with a network for each side.

    Example:
        >>> from cltheory import Learner, Objective, configure, train
        >>> class PullLearner(Learner):
        ...     def forward(self, batch):
        ...         first, second = self.embed(batch)
        ...         return {"train.loss": (first - second).square().mean()}
        >>> class Pull(Objective):
        ...     meaning_of_d = "the dimension of the projector's output"
        ...     meaning_of_n = "the number of pairs of views in a batch"
        ...     def build(self, network, d, data):
        ...         return PullLearner(network)
        >>> train([configure({"objective": Pull, "steps": 5})], analysers={})[0].state
        'finished'
    """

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
    two_towers: ClassVar[bool] = False

    @abstractmethod
    def build(self, network: Network, d: int, data: DataInfo) -> Learner:
        """Create the learner of one trial.

        Args:
            network: The trial's untrained network.
            d: The dimension of the embedding.
            data: The shape of a sample, and the number of classes.

        Returns:
            A learner that holds `network`. Any heads that it adds may be initialised with torch's
                global generator, which is seeded for the trial.
        """

    def needs(self, data: DataInfo) -> str | None:
        """Return None if this objective suits `data`, or else what it needs, such as `images`."""
        return None

    def conflicts(self, n: int, d: int) -> list[Problem]:
        """Why it cannot run at this N and d."""
        return []

    def cost(self, n: int, d: int) -> Cost:
        """For sizing packs."""
        return Cost(floats=16 * n * d, products=n * d**2)

    def draw_noise(self, n: int, d: int, generator: torch.Generator) -> Tensor | None:
        """Draw the random numbers that one evaluation of the loss needs.

        Args:
            n: The batch size N.
            d: The dimension of the embedding.
            generator: The generator to draw from, on its own device.

        Returns:
            The tensor that the learner receives as `batch.noise`. By default it is None.
        """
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
