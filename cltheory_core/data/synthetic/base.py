"""Data sets that are laws: every draw is fresh, so every evaluation is on held-out data."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Self

import torch
from pydantic import Field
from torch import Tensor

from cltheory_core.data.base import DataInfo, Dataset, Moments, Samples, Source, Split
from cltheory_core.theory.nce import Energy


class LawDataset(Dataset):
    """A law that its options alone fix."""

    @abstractmethod
    def draw(self, count: int, generator: torch.Generator) -> Samples:
        """Draw independent samples from the distribution.

        Args:
            count: The number of samples.
            generator: The only source of randomness to use.

        Returns:
            The samples, as float32 on the generator's device, with their labels if they have any.
        """

    @abstractmethod
    def moments(self) -> Moments:
        """The law's exact moments."""

    def open(self, device: torch.device) -> Source:
        return LawSource(self.draw, self.moments().to(device))


class SyntheticDataset(LawDataset):
    """A distribution of vectors, from which samples are drawn as they are needed.

    Subclass this to add a distribution, and define `draw`. Define `moments` too unless every
    coordinate has mean 0 and standard deviation 1, and define `info` if the samples have labels.
    Each pydantic field of the subclass is an option that a spec can sweep. docs/extending.md has
    the rules for every part.

    Attributes:
        dim: The number of coordinates of a sample. Every subclass inherits this option.

    Example:
        >>> import torch
        >>> from cltheory import Samples, SyntheticDataset, configure, train
        >>> class Signs(SyntheticDataset):
        ...     def draw(self, count, generator):
        ...         x = torch.randn(count, self.dim, generator=generator, device=generator.device)
        ...         return Samples(x.sign())
        >>> config = configure({"dataset": Signs, "dataset.dim": 8, "d": 4, "steps": 5})
        >>> train([config], analysers={})[0].state
        'finished'
    """

    dim: int = Field(256, ge=1, le=1 << 20)
    """Number of coordinates of a sample."""

    @property
    def info(self) -> DataInfo:
        """The shape of a sample. For labelled data, override this to give `classes` too."""
        return DataInfo(shape=(self.dim,))

    def moments(self) -> Moments:
        """Return each coordinate's exact mean and standard deviation. The defaults are 0 and 1."""
        return Moments(torch.zeros(self.dim), torch.ones(self.dim))

    def shaped_like(self, shape: tuple[int, ...]) -> Self:
        return self.model_copy(update={"dim": shape[0]})


class KnownDensity(SyntheticDataset):
    """A law on all of R^dim whose density has a closed form."""

    @abstractmethod
    def log_density(self, x: Tensor) -> Tensor:
        """Of rows of float64 on the CPU."""

    def exact_energy(self) -> tuple[Energy, Tensor] | None:
        """The linear energy that this is a law of, and its matrix B."""
        return None


class LinearEnergyLaw(KnownDensity):
    """Bx has independent coordinates, each standard normal or each Laplace."""

    @abstractmethod
    def exact_energy(self) -> tuple[Energy, Tensor]: ...

    def log_density(self, x: Tensor) -> Tensor:
        energy, matrix = self.exact_energy()
        return energy.log_density(matrix, x)


class LawSource(Source):
    def __init__(self, draw: Callable[[int, torch.Generator], Samples], moments: Moments) -> None:
        self._draw, self.moments = draw, moments

    def batches(self, size: int, generator: torch.Generator, done: int = 0) -> Iterator[Samples]:
        draws = (self._draw(size, generator) for _ in itertools.count())
        return itertools.islice(draws, done, None)

    def chunks(
        self, split: Split, count: int, chunk: int, generator: torch.Generator
    ) -> Iterator[Samples]:
        for start in range(0, count, chunk):
            yield self._draw(min(chunk, count - start), generator)
