"""Data sets with a fixed content."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor

from cltheory_core.data.arrays import Array, Arrays
from cltheory_core.data.base import Dataset, Moments, Samples, Source, Split
from cltheory_core.streams import permutation


class StoredDataset(Dataset):
    """Finitely many samples. Each epoch is a fresh shuffle, less its last incomplete batch."""

    standardise: bool = True
    """Give the encoder inputs of mean 0 and variance 1, per feature or per image channel."""

    @abstractmethod
    def arrays(self) -> Arrays: ...

    @property
    def standardises_inputs(self) -> bool:
        return self.standardise

    def open(self, device: torch.device) -> Source:
        return _ArraySource(self.arrays(), device)


class _ArraySource(Source):
    """The whole data set lives on the device, so a step copies nothing from the host."""

    def __init__(self, arrays: Arrays, device: torch.device) -> None:
        def place(x: Array, y: Array | None) -> Samples:
            inputs = torch.from_numpy(x).to(device).movedim(-1, 1).contiguous()
            return Samples(inputs, None if y is None else torch.from_numpy(y).to(device))

        self._splits: dict[Split, Samples] = {
            "train": place(arrays.x_train, arrays.y_train),
            "held_out": place(arrays.x_test, arrays.y_test),
        }
        shape = (-1, 1, 1) if arrays.info.is_image else (-1,)
        self.moments = Moments(
            *(torch.from_numpy(moment).float().to(device).view(shape) for moment in arrays.moments)
        )

    def batches(self, size: int, generator: torch.Generator) -> Iterator[Tensor]:
        x = self._splits["train"].x
        if size > len(x):
            raise ValueError(f"a batch of {size} needs more than {len(x)} training samples")
        while True:
            for rows in permutation(generator, len(x)).unfold(0, size, size):
                yield _as_float(x[rows])

    def chunks(
        self, split: Split, count: int, chunk: int, generator: torch.Generator
    ) -> Iterator[Samples]:
        x, y = self._splits[split]
        for rows in permutation(generator, len(x))[:count].split(chunk):
            yield Samples(_as_float(x[rows]), None if y is None else y[rows])


def _as_float(x: Tensor) -> Tensor:
    return x / 255 if x.dtype == torch.uint8 else x
