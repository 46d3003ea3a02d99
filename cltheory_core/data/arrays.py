"""A finite data set in memory, in the one layout that the rest of the core reads."""

from __future__ import annotations

import functools
import hashlib
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cltheory_core.data.base import DataInfo

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Arrays:
    """Training and held-out samples. Get one from `load_npz`.

    Vectors are float32 (n, features). Images are (n, height, width, channels), as uint8 or as
    float32 in [0, 1]. Labels are int64 from 0, with no gaps.
    """

    x_train: Array
    x_test: Array
    y_train: Array | None = None
    y_test: Array | None = None

    def named(self) -> dict[str, Array]:
        names = ("x_train", "x_test", "y_train", "y_test")
        return {name: array for name in names if (array := getattr(self, name)) is not None}

    def save(self, file: BinaryIO) -> None:
        np.savez(file, allow_pickle=False, **self.named())

    @functools.cached_property
    def info(self) -> DataInfo:
        *leading, last = self.x_train.shape[1:]
        classes = None
        if self.y_train is not None and self.y_test is not None:
            classes = int(max(self.y_train.max(), self.y_test.max())) + 1
        return DataInfo(
            shape=(last, *leading),
            classes=classes,
            train_size=len(self.x_train),
            held_out_size=len(self.x_test),
            digest=self._digest(),
        )

    @functools.cached_property
    def moments(self) -> tuple[Array, Array]:
        """Mean and sd of the training split along its last axis, in the units of the samples."""
        columns = self.x_train.reshape(-1, self.x_train.shape[-1])
        mean = columns.mean(axis=0, dtype=np.float64)
        blocks = np.array_split(columns, 1 + columns.size // (1 << 22))
        variance = sum(np.square(block - mean).sum(axis=0) for block in blocks) / len(columns)
        scale = 255 if columns.dtype == np.uint8 else 1
        return mean / scale, np.sqrt(variance) / scale

    def _digest(self) -> str:
        digest = hashlib.sha256()
        for name, array in self.named().items():
            digest.update(f"{name}:{array.dtype.name}:{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def fixed_order(count: int) -> NDArray[np.int64]:
    """A pseudo-random order of the rows, so that a sorted file splits fairly too."""
    # NumPy promises that this legacy generator's stream never changes.
    return np.random.RandomState(0).permutation(count)


def held_out_fifth(count: int) -> NDArray[np.bool_]:
    return fixed_order(count) < count // 5
