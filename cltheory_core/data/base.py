"""What every data set provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, Self, TypeAlias

import torch
from torch import Tensor

from cltheory_core.part import Kind, Part
from cltheory_core.problems import refusal

Split: TypeAlias = Literal[
    "train",
    "labelled",
    "held_out",
    "validation",
    "test",
    "unseen",
    "unseen_validation",
    "unseen_test",
]
"""Of stored data, `validation` and `test` are the two fixed halves of `held_out`. `unseen` is the
held-out samples of the classes that the trial withholds, and has two such halves. `labelled` is the
part of `train` that has labels. If that is not all of it, `train` comes without any."""


@dataclass(frozen=True)
class DataInfo:
    """A description of a data set, without its content.

    `Objective.build` and each part's `needs` receive one, and a data set's `info` returns one.

    Attributes:
        shape: The shape of one sample: (features,) or (channels, height, width).
        classes: The number of classes, or None if the samples have no classes.

    Example:
        >>> from cltheory import DataInfo
        >>> DataInfo(shape=(3, 32, 32), classes=10).is_image
        True
    """

    shape: tuple[int, ...]
    classes: int | None = None
    train_size: int | None = None
    """None for a synthetic law, which never repeats a sample."""
    held_out_size: int | None = None
    digest: str | None = None
    """SHA-256 of stored content."""
    family: Literal["binary", "mixture"] | None = None
    """What else an augmentation may rely on."""
    regression: bool = False
    """Whether each sample has a real number to predict, as float32, in place of a class."""
    streamed: bool = False
    """Whether samples are read from disk as they are needed, and so take no memory."""
    unlabelled: int = 0
    """How many training samples lack a class, in data that has classes."""
    warnings: tuple[str, ...] = field(default=(), compare=False)
    """What is known to be wrong with stored content. Every result on it says so."""
    widths: tuple[int, ...] = ()
    """Of paired data's two sides. A sample is then their two vectors, side by side."""

    @property
    def is_image(self) -> bool:
        """Whether a sample is an image, of shape (channels, height, width)."""
        return len(self.shape) == 3

    def lack_of_labels(self, *, targets: bool = False) -> str | None:
        """What a part that trains on classes, or also on real `targets`, needs and does not get."""
        if self.unlabelled:
            return "a label for every training sample"
        return None if self.classes or (targets and self.regression) else "labelled data"


class Samples(NamedTuple):
    """A batch of samples with their labels, as a named tuple.

    `SyntheticDataset.draw` and `Subject.features` return one.

    Attributes:
        x: The samples or their features, with a row for each sample.
        y: The label of each sample, or None. Classes are integers from 0.

    Example:
        >>> import torch
        >>> from cltheory import Samples
        >>> x, y = Samples(torch.zeros(10, 5))
        >>> len(x), y
        (10, None)
    """

    x: Tensor
    y: Tensor | None = None


class Moments(NamedTuple):
    """A data set's mean and standard deviation, for each feature or each image channel.

    `Augmentation.apply` receives them, and `SyntheticDataset.moments` returns them.

    Attributes:
        mean: The mean, in a shape that broadcasts over a batch of samples.
        sd: The standard deviation, in the same shape.

    Example:
        >>> import torch
        >>> from cltheory import Moments
        >>> moments = Moments(mean=torch.tensor([1.0, 2.0]), sd=torch.tensor([1.0, 4.0]))
        >>> (torch.tensor([[2.0, 10.0]]) - moments.mean) / moments.sd
        tensor([[1., 2.]])
    """

    mean: Tensor
    sd: Tensor
    components: Moments | None = None
    """Those of each component, if the data is a known mixture of equally likely Gaussians."""

    def to(self, device: torch.device) -> Moments:
        components = self.components.to(device) if self.components else None
        return Moments(self.mean.to(device), self.sd.to(device), components)

    def of_sides(self, widths: Sequence[int]) -> list[Moments]:
        """Of each side of paired data. Other data has one side, and no widths."""
        if not widths:
            return [self]
        return [*map(Moments, *(t.split_with_sizes([*widths]) for t in (self.mean, self.sd)))]


class Source(ABC):
    """A data set, ready on a device. Samples are float32. Images lie in [0, 1], noise roughly."""

    moments: Moments

    @abstractmethod
    def batches(self, size: int, generator: torch.Generator, done: int = 0) -> Iterator[Samples]:
        """Training batches for ever, less the first `done`. No sample appears twice in one."""

    def epoch(self, size: int) -> int:
        """After each run of this many batches, the rest depend on the generator's state alone."""
        return 1

    @abstractmethod
    def chunks(
        self, split: Split, count: int, chunk: int, generator: torch.Generator
    ) -> Iterator[Samples]:
        """`count` distinct samples in random order, or the whole split if it is smaller."""

    def blocks(self, split: Split, count: int, generator: torch.Generator) -> Tensor | None:
        """Of stored held-out data: the fixed block of each sample that `chunks` would give."""
        return None

    def training_split(self) -> Iterator[Samples]:
        """Of stored data: every training sample, in one order on every device."""
        raise TypeError("synthetic data has no finite training split")


class Dataset(Part, ABC):
    """A source of samples."""

    kind: ClassVar[Kind] = "dataset"
    standard_gaussian: ClassVar[bool] = False
    made_from: ClassVar[str | None] = None
    """The option that names another data set, if this one is made from that."""

    @property
    @abstractmethod
    def info(self) -> DataInfo: ...

    @abstractmethod
    def open(self, device: torch.device) -> Source: ...

    def matching(self, original: Dataset) -> Self:
        """Made from the data set that its option `made_from` names. Raises `InvalidInput`."""
        return self

    def withholding(self, classes: str) -> Self:
        """The same data without these classes, but for its `unseen` split."""
        cause = f"{self.label} is not stored data with classes"
        raise refusal("unseen_classes", cause, "remove it, or use labelled data")

    def in_grey(self) -> Self:
        """The same images with one channel."""
        cause = f"{self.label} has samples of shape {self.info.shape}, which are not colour images"
        raise refusal("greyscale", cause, "remove it, or use images")

    def shaped_like(self, shape: tuple[int, ...]) -> Self:
        """With samples of this shape, as far as it can give them."""
        own = self.info.shape
        return self.in_grey() if len(own) == 3 and (own[0], shape) == (3, (1, *own[1:])) else self

    @property
    def uses_upload(self) -> bool:
        """Whether its digest is that of a user's data, which a worker must fetch."""
        return False

    @property
    def standardises_inputs(self) -> bool:
        """Whether the encoder first subtracts the data's mean and divides by its sd."""
        return False

    @property
    def correlations(self) -> Sequence[float] | None:
        """If it is paired and standard Gaussian: those of the coordinates that the sides share."""
        return None

    @property
    def default_objective(self) -> str:
        return "clip" if self.info.widths else "infonce"

    @property
    def default_augmentation(self) -> str:
        if not self.info.is_image:
            return "gaussian_channel"
        return "crop+flip+colour_jitter" + ("+grey" if self.info.shape[0] == 3 else "")

    @property
    def default_encoder(self) -> str:
        return "cnn" if self.info.is_image else "mlp"
