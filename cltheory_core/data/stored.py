"""Data sets with a fixed content."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor

from cltheory_core.data.arrays import Array, Arrays, fixed_order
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

        self._train = place(arrays.x_train, arrays.y_train)
        self._held_out = place(arrays.x_test, arrays.y_test)
        shuffled = torch.from_numpy(fixed_order(len(arrays.x_test))).to(device)
        self._rows: dict[Split, Tensor] = {
            "train": torch.arange(len(arrays.x_train), device=device),
            "held_out": torch.arange(len(arrays.x_test), device=device),
            "validation": shuffled[: len(shuffled) // 2],
            "test": shuffled[len(shuffled) // 2 :],
        }
        shape = (-1, 1, 1) if arrays.info.is_image else (-1,)
        mean, sd = (torch.from_numpy(moment).float().view(shape) for moment in arrays.moments)
        self.moments = Moments(mean, sd).to(device)

    def batches(self, size: int, generator: torch.Generator) -> Iterator[Samples]:
        x = self._train.x
        if size > len(x):
            raise ValueError(f"a batch of {size} needs more than {len(x)} training samples")
        while True:
            for rows in permutation(generator, len(x)).unfold(0, size, size):
                yield _take(self._train, rows)

    def epoch(self, size: int) -> int:
        return len(self._train.x) // size

    def chunks(
        self, split: Split, count: int, chunk: int, generator: torch.Generator
    ) -> Iterator[Samples]:
        samples, own = self._train if split == "train" else self._held_out, self._rows[split]
        for rows in own[permutation(generator, len(own))[:count]].split(chunk):
            yield _take(samples, rows)


def _take(samples: Samples, rows: Tensor) -> Samples:
    x, y = samples.x[rows], None if samples.y is None else samples.y[rows]
    return Samples(x / 255 if x.dtype == torch.uint8 else x, y)
