"""A folder of images that stays on disk, known by a record of every file in it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from cltheory_core.data.arrays import Array, ClassSizes, digest_of
from cltheory_core.data.base import DataInfo
from cltheory_core.data.splitting import NO_LABEL

RECORDED = ("files", "checksums", "labels", "held_out", "frame", "sums")


class Frame(NamedTuple):
    """What every image of a data set is brought to."""

    height: int
    width: int
    channels: int
    deep: bool
    """Whether pixels are float32 in [0, 1], to keep more than 8 bits. Otherwise they are uint8."""


@dataclass(frozen=True, eq=False)
class ImageFolder:
    """Get one from `load_dataset`. Its digest does not depend on where the folder is."""

    places: tuple[Path, ...]
    """Where these files have been found, latest first."""
    files: Array
    """Their paths in the folder, as bytes, with a NUL between them."""
    checksums: Array
    """The SHA-256 of each, as uint8 (n, 32)."""
    labels: Array
    """All 0 if there are no classes. A training image may have `NO_LABEL`."""
    held_out: Array
    frame: Array
    sums: Array
    """Of each class's training images: each channel's mean and mean square, (classes, 2, c).
    Images without a label have one more row, at the end."""
    class_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def named(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in RECORDED}

    def save(self, file: BinaryIO) -> None:
        np.savez(file, allow_pickle=False, **self.named())

    @property
    def target(self) -> Frame:
        height, width, channels, deep = self.frame.tolist()
        return Frame(height, width, channels, bool(deep))

    @functools.cached_property
    def info(self) -> DataInfo:
        frame, held_out = self.target, int(self.held_out.sum())
        return DataInfo(
            shape=(frame.channels, frame.height, frame.width),
            classes=len(self.class_sizes.train) if self.class_sizes else None,
            train_size=len(self.labels) - held_out,
            held_out_size=held_out,
            digest=digest_of(self.named()),
            streamed=True,
            unlabelled=int((self.labels == NO_LABEL).sum()),
        )

    @functools.cached_property
    def class_sizes(self) -> ClassSizes | None:
        if len(self.sums) == 1:
            return None
        train, held_out = self.labels[~self.held_out], self.labels[self.held_out]
        return ClassSizes.of(train, held_out, len(self.sums) - (NO_LABEL in train))

    def moments(self, classes: Sequence[int] | None = None) -> tuple[Array, Array]:
        """Each channel's mean and sd, over the training images of these classes, or of all."""
        chosen = list(range(len(self.sums)) if classes is None else classes)
        count = np.isin(self.labels[~self.held_out] % len(self.sums), chosen).sum()
        mean, mean_square = self.sums[chosen].sum(axis=0) / count
        variance = mean_square - mean**2
        return mean, np.sqrt(np.where(variance > 1e-12, variance, 0))  # Less is rounding.
