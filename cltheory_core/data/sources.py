"""The order in which finitely many samples are drawn, and samples that live on the device."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor

from cltheory_core.data.arrays import Array, Arrays
from cltheory_core.data.base import Moments, Samples, Source, Split
from cltheory_core.data.splitting import NO_LABEL, fixed_order
from cltheory_core.data.unseen_classes import Withholding
from cltheory_core.metrics import BLOCKS
from cltheory_core.streams import permutation

Pool: TypeAlias = Literal["train", "labelled", "held_out", "unseen"]
"""The splits that are kept whole. Those of `unseen` come without labels."""
_ROWS_PER_PASS = 256
_HALVES: dict[Pool, tuple[Split, Split]] = {
    "held_out": ("validation", "test"),
    "unseen": ("unseen_validation", "unseen_test"),
}


class FiniteSource(Source):
    """Each epoch is a fresh shuffle, less its last incomplete batch."""

    def __init__(
        self, sizes: dict[Pool, int], device: torch.device, identities: Array | None = None
    ) -> None:
        """Held-out samples of one identity share a half and a block, since they are one sample."""
        self._train_size = sizes["train"]
        self._splits: dict[Split, tuple[Pool, Tensor]] = {}
        self._blocks: dict[Pool, Tensor] = {}
        for pool, size in sizes.items():
            self._splits[pool] = pool, torch.arange(size, device=device)
            if pool in _HALVES:
                shuffled = fixed_order(size)
                places = shuffled.argsort()
                if pool == "held_out" and identities is not None:
                    _, first, which = np.unique(identities, return_index=True, return_inverse=True)
                    places = places[first[which]]
                early = places[shuffled] < size // 2
                for half, rows in zip(_HALVES[pool], (early, ~early), strict=True):
                    self._splits[half] = pool, torch.from_numpy(shuffled[rows]).to(device)
                self._blocks[pool] = torch.from_numpy(places % BLOCKS).to(device)
        self._splits.setdefault("labelled", self._splits["train"])

    @abstractmethod
    def _fetch(self, pool: Pool, rows: Tensor, size: int) -> Iterator[Samples]:
        """The samples in these rows, `size` at a time."""

    def batches(self, size: int, generator: torch.Generator, done: int = 0) -> Iterator[Samples]:
        if not (epoch := self.epoch(size)):
            cause = f"a batch of {size} needs more than {self._train_size} training samples"
            raise ValueError(cause)
        while True:
            order = permutation(generator, self._train_size)
            if done < epoch:
                yield from self._fetch("train", order[done * size : epoch * size], size)
            done = max(0, done - epoch)

    def epoch(self, size: int) -> int:
        return self._train_size // size

    def chunks(
        self, split: Split, count: int, chunk: int, generator: torch.Generator
    ) -> Iterator[Samples]:
        yield from self._fetch(*self._drawn(split, count, generator), chunk)

    def blocks(self, split: Split, count: int, generator: torch.Generator) -> Tensor | None:
        pool, rows = self._drawn(split, count, generator)
        return self._blocks[pool][rows] if pool in self._blocks else None

    def _drawn(self, split: Split, count: int, generator: torch.Generator) -> tuple[Pool, Tensor]:
        if split not in self._splits:
            raise ValueError("no class is withheld, so there are no unseen samples")
        pool, own = self._splits[split]
        return pool, own[permutation(generator, len(own))[:count]]

    def training_split(self) -> Iterator[Samples]:
        return self._fetch(*self._splits["train"], _ROWS_PER_PASS)


class DrawnSource(FiniteSource):
    """A training set that is drawn once from a synthetic distribution."""

    def __init__(self, distribution: Source, size: int, generator: torch.Generator) -> None:
        super().__init__({"train": size}, generator.device)
        self.moments = distribution.moments
        self._x, self._y = next(distribution.batches(size, generator))

    def _fetch(self, pool: Pool, rows: Tensor, size: int) -> Iterator[Samples]:
        for some in rows.split(size):
            yield Samples(self._x[some], None if self._y is None else self._y[some])


class ArraySource(FiniteSource):
    """The whole data set lives on the device, so a step copies nothing from the host."""

    def __init__(
        self,
        arrays: Arrays,
        rule: Withholding | None,
        device: torch.device,
        identities: Array | None = None,
    ) -> None:
        def place(x: Array, y: Array | None = None) -> Samples:
            inputs = torch.from_numpy(x).to(device).movedim(-1, 1).contiguous()
            return Samples(inputs, None if y is None else torch.from_numpy(y).to(device))

        self._pools: dict[Pool, Samples] = {}
        if rule and arrays.y_train is not None and arrays.y_test is not None:
            train, test = rule.keeps(arrays.y_train), rule.keeps(arrays.y_test)
            self._pools["unseen"] = place(arrays.x_test[~test])
            labels = rule.renumbered(arrays.y_train[train]), rule.renumbered(arrays.y_test[test])
            arrays = Arrays(arrays.x_train[train], arrays.x_test[test], *labels)
            identities = None if identities is None else identities[test]
        x, y = arrays.x_train, arrays.y_train
        if arrays.class_sizes and y is not None and not (known := y != NO_LABEL).all():
            self._pools["labelled"], y = place(x[known], y[known]), None
        self._pools["train"] = place(x, y)
        self._pools["held_out"] = place(arrays.x_test, arrays.y_test)
        sizes = {name: len(pool.x) for name, pool in self._pools.items()}
        super().__init__(sizes, device, identities)
        self.moments = as_moments(arrays.moments, images=arrays.x_train.ndim == 4).to(device)

    def _fetch(self, pool: Pool, rows: Tensor, size: int) -> Iterator[Samples]:
        x, y = self._pools[pool]
        for some in rows.split(size):
            yield Samples(as_float(x[some]), None if y is None else y[some])


def as_moments(mean_and_sd: Sequence[Array], *, images: bool) -> Moments:
    shape = (-1, 1, 1) if images else (-1,)
    mean, sd = (torch.from_numpy(moment).float().view(shape) for moment in mean_and_sd)
    return Moments(mean, sd)


def as_float(x: Tensor) -> Tensor:
    return x / 255 if x.dtype == torch.uint8 else x
