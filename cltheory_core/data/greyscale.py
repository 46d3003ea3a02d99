"""Colour images as one channel."""

from collections.abc import Iterator

import torch
from torch import Tensor

from cltheory_core.data.base import Moments, Samples, Source, Split


def luma(x: Tensor) -> Tensor:
    """The ITU-R 601 brightness of each pixel, as one channel."""
    if x.shape[1] == 1:
        return x
    return 0.299 * x[:, 0:1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:3]


class GreySource(Source):
    """The same stored images in the same order, as their luma."""

    def __init__(self, colour: Source) -> None:
        self._colour = colour
        # The channels' own moments do not give the luma's.
        each = [torch.var_mean(x, (1, 2, 3), correction=0) for x, _ in self.training_split()]
        within, means = (torch.cat(column).double() for column in zip(*each, strict=True))
        sd = (within.mean() + means.var(correction=0)).sqrt()
        self.moments = Moments(means.mean().float().view(1, 1, 1), sd.float().view(1, 1, 1))

    def batches(self, size: int, generator: torch.Generator, done: int = 0) -> Iterator[Samples]:
        return (Samples(luma(x), y) for x, y in self._colour.batches(size, generator, done))

    def epoch(self, size: int) -> int:
        return self._colour.epoch(size)

    def chunks(
        self, split: Split, count: int, chunk: int, generator: torch.Generator
    ) -> Iterator[Samples]:
        return (Samples(luma(x), y) for x, y in self._colour.chunks(split, count, chunk, generator))

    def blocks(self, split: Split, count: int, generator: torch.Generator) -> Tensor | None:
        return self._colour.blocks(split, count, generator)

    def training_split(self) -> Iterator[Samples]:
        return (Samples(luma(x), y) for x, y in self._colour.training_split())
