"""A finite data set in memory, in the one layout that the rest of the core reads."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cltheory_core.data.base import DataInfo
from cltheory_core.problems import refusal

Array: TypeAlias = NDArray[Any]

NAMES: tuple[str, ...] = ("x_train", "x_test", "y_train", "y_test")
FIFTH_HELD_OUT = "A fixed pseudo-random fifth of the samples is held out."
_LEAST_IN_A_SPLIT = 2


class ClassSizes(NamedTuple):
    """How many samples each class has."""

    train: tuple[int, ...]
    held_out: tuple[int, ...]

    @classmethod
    def of(cls, y_train: Array, y_test: Array, classes: int) -> ClassSizes:
        return cls(*(tuple(np.bincount(y, minlength=classes).tolist()) for y in (y_train, y_test)))


@dataclass(frozen=True, eq=False)
class Arrays:
    """Training and held-out samples. Get one from `load_dataset` or `load_npz`.

    Vectors are float32 (n, features). Images are (n, height, width, channels), as uint8 or as
    float32 in [0, 1]. Labels are int64 from 0, with no gaps. Regression targets are float32 (n,).
    """

    x_train: Array
    x_test: Array
    y_train: Array | None = None
    y_test: Array | None = None
    class_names: tuple[str, ...] = ()
    """By label, as the file had them. Like `notes`, they are no part of the content."""
    notes: tuple[str, ...] = ()
    """What was decided in reading the file."""

    @classmethod
    def split(cls, x: Array, y: Array | None = None) -> Arrays:
        """With a fixed fifth held out."""
        test = held_out_fifth(len(x))
        y_train, y_test = (None, None) if y is None else (y[~test], y[test])
        return cls(x[~test], x[test], y_train, y_test, notes=(FIFTH_HELD_OUT,))

    def described(self, notes: Iterable[str], class_names: Iterable[str] = ()) -> Arrays:
        return replace(self, notes=(*notes, *self.notes), class_names=tuple(class_names))

    def named(self) -> dict[str, Array]:
        return {name: array for name in NAMES if (array := getattr(self, name)) is not None}

    def save(self, file: BinaryIO) -> None:
        np.savez(file, allow_pickle=False, **self.named())

    @functools.cached_property
    def info(self) -> DataInfo:
        *leading, last = self.x_train.shape[1:]
        return DataInfo(
            shape=(last, *leading),
            classes=len(self.class_sizes.train) if self.class_sizes else None,
            train_size=len(self.x_train),
            held_out_size=len(self.x_test),
            digest=digest_of(self.named()),
            regression=self.y_train is not None and self.class_sizes is None,
        )

    @functools.cached_property
    def class_sizes(self) -> ClassSizes | None:
        if self.y_train is None or self.y_test is None or self.y_train.dtype.kind == "f":
            return None
        classes = int(max(self.y_train.max(), self.y_test.max())) + 1
        return ClassSizes.of(self.y_train, self.y_test, classes)

    @functools.cached_property
    def moments(self) -> tuple[Array, Array]:
        """Mean and sd of the training split along its last axis, in the units of the samples."""
        columns = self.x_train.reshape(-1, self.x_train.shape[-1])
        mean = columns.mean(axis=0, dtype=np.float64)
        blocks = np.array_split(columns, 1 + columns.size // (1 << 22))
        variance = sum(np.square(block - mean).sum(axis=0) for block in blocks) / len(columns)
        scale = 255 if columns.dtype == np.uint8 else 1
        return mean / scale, np.sqrt(variance) / scale


def digest_of(arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for name, array in arrays.items():
        digest.update(f"{name}:{array.dtype.name}:{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def check_split_sizes(field: str, train: int, held_out: int) -> None:
    if min(train, held_out) < _LEAST_IN_A_SPLIT:
        cause = f"leaves {train} training and {held_out} held-out samples"
        raise refusal(field, cause, f"give each split at least {_LEAST_IN_A_SPLIT}")


def fixed_order(count: int) -> NDArray[np.int64]:
    """A pseudo-random order of the rows, so that a sorted file splits fairly too."""
    # NumPy promises that this legacy generator's stream never changes.
    return np.random.RandomState(0).permutation(count)


def held_out_fifth(count: int) -> NDArray[np.bool_]:
    return fixed_order(count) < count // 5
