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
        """Independent samples on the generator's device."""

    @abstractmethod
    def moments(self) -> Moments:
        """The law's exact moments."""

    def open(self, device: torch.device) -> Source:
        return LawSource(self.draw, self.moments().to(device))


class SyntheticDataset(LawDataset):
    """A law on vectors."""

    dim: int = Field(256, ge=1, le=1 << 20)
    """Number of coordinates of a sample."""

    @property
    def info(self) -> DataInfo:
        return DataInfo(shape=(self.dim,))

    def moments(self) -> Moments:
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
