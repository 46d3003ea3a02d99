"""Data sets that are laws: every draw is fresh, so every evaluation is on held-out data."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator

import torch
from pydantic import Field

from cltheory_core.data.base import DataInfo, Dataset, Moments, Samples, Source, Split


class SyntheticDataset(Dataset):
    """A law on vectors."""

    dim: int = Field(256, ge=1, le=1 << 20)
    """Number of coordinates of a sample."""

    @property
    def info(self) -> DataInfo:
        return DataInfo(shape=(self.dim,))

    @abstractmethod
    def draw(self, count: int, generator: torch.Generator) -> Samples:
        """Independent samples on the generator's device."""

    def moments(self) -> Moments:
        """The law's exact moments."""
        return Moments(torch.zeros(self.dim), torch.ones(self.dim))

    def open(self, device: torch.device) -> Source:
        return _LawSource(self, device)


class _LawSource(Source):
    def __init__(self, law: SyntheticDataset, device: torch.device) -> None:
        self._law = law
        self.moments = law.moments().to(device)

    def batches(self, size: int, generator: torch.Generator) -> Iterator[Samples]:
        while True:
            yield self._law.draw(size, generator)

    def chunks(
        self, split: Split, count: int, chunk: int, generator: torch.Generator
    ) -> Iterator[Samples]:
        for start in range(0, count, chunk):
            yield self._law.draw(min(chunk, count - start), generator)
