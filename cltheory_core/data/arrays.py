"""A finite data set in memory, in the one layout that the rest of the core reads."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from cltheory_core.data.base import DataInfo
from cltheory_core.data.splitting import NO_LABEL, divide, pair_identities, sample_identities
from cltheory_core.data.splitting import Array as Array
from cltheory_core.problems import some

NAMES: tuple[str, ...] = ("x_train", "x_test", "y_train", "y_test")
SECOND_SIDE: tuple[str, ...] = ("x2_train", "x2_test")
_ROUNDING, _ROUNDING_OF_FLOAT64 = 1e-6, 1e-13


class ClassSizes(NamedTuple):
    """How many samples each class has."""

    train: tuple[int, ...]
    held_out: tuple[int, ...]

    @classmethod
    def of(cls, y_train: Array, y_test: Array, classes: int) -> ClassSizes:
        known = (y[y != NO_LABEL] for y in (y_train, y_test))
        return cls(*(tuple(np.bincount(y, minlength=classes).tolist()) for y in known))


@dataclass(frozen=True, eq=False)
class Arrays:
    """Training and held-out samples. Get one from `load_dataset` or `load_npz`.

    Vectors are float32 (n, features). Images are (n, height, width, channels), as uint8 or as
    float32 in [0, 1]. Labels are int64 from 0, or `NO_LABEL` in training. Regression targets are
    float32 (n,). Paired data has its two sides' vectors side by side.
    """

    x_train: Array
    x_test: Array
    y_train: Array | None = None
    y_test: Array | None = None
    class_names: tuple[str, ...] = ()
    """By label, as the file had them. Like `notes`, they are no part of the content."""
    notes: tuple[str, ...] = ()
    """What was decided in reading the file."""
    widths: tuple[int, ...] = ()
    """Of paired data's two sides."""

    @classmethod
    def split(
        cls,
        x: Array,
        y: Array | None = None,
        held_out: Array | None = None,
        widths: tuple[int, ...] = (),
    ) -> Arrays:
        """As `divide` does it. Raises `InvalidInput` if a split is too small.

        Pairs that share a side, such as an image with each of its captions, stay together.
        """
        (division := divide(_identities(x, widths), y, held_out)).check()
        train, test = division.train, division.held_out
        y_train, y_test = (None, None) if y is None else (y[train], y[test])
        return cls(x[train], x[test], y_train, y_test, notes=tuple(division.notes), widths=widths)

    @classmethod
    def from_named(cls, named: Mapping[str, Array]) -> Arrays:
        """The inverse of `named`."""
        fields: dict[str, Any] = {name: named[name] for name in NAMES if name in named}
        if SECOND_SIDE[0] in named:
            fields["widths"] = named["x_train"].shape[1], named["x2_train"].shape[1]
            for first, second in zip(NAMES, SECOND_SIDE, strict=False):
                fields[first] = np.hstack([named[first], named[second]])
        return cls(**fields)

    def described(self, notes: Iterable[str], class_names: Iterable[str] = ()) -> Arrays:
        notes = [*notes, *self.notes]
        if self.x_train.ndim == 2 and len(flat := np.flatnonzero(self.moments[1] == 0)):
            places = some([str(place + 1) for place in flat])
            notes.append(
                "Inputs that are constant in training, to within rounding, become 0 when they are "
                f"standardised: {places} (counting from 1)."
            )
        return replace(self, notes=tuple(notes), class_names=tuple(class_names))

    def named(self) -> dict[str, Array]:
        """As in an .npz."""
        named = {name: array for name in NAMES if (array := getattr(self, name)) is not None}
        for first, second in zip(NAMES, SECOND_SIDE if self.widths else (), strict=False):
            named[first], named[second] = np.hsplit(named[first], self.widths[:1])
        return named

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
            unlabelled=len(self.x_train) - sum(self.class_sizes.train) if self.class_sizes else 0,
            widths=self.widths,
        )

    @functools.cached_property
    def class_sizes(self) -> ClassSizes | None:
        if self.y_train is None or self.y_test is None or self.y_train.dtype.kind == "f":
            return None
        classes = int(max(self.y_train.max(), self.y_test.max())) + 1
        return ClassSizes.of(self.y_train, self.y_test, classes)

    @functools.cached_property
    def moments(self) -> tuple[Array, Array]:
        """Mean and sd of the training split along its last axis, in the units of the samples.

        An sd that is only rounding error is 0.
        """
        columns = self.x_train.reshape(-1, self.x_train.shape[-1])
        mean = columns.mean(axis=0, dtype=np.float64)
        blocks = np.array_split(columns, 1 + columns.size // (1 << 22))
        variance = sum(np.square(block - mean).sum(axis=0) for block in blocks) / len(columns)
        scale = 255 if columns.dtype == np.uint8 else 1
        sd = np.sqrt(variance)
        # What rounding leaves of an exact 0 has both signs, as a quantity in tiny units seldom has.
        residue = min(1, sd.max()) * np.where(
            np.abs(mean) < sd / 2, _ROUNDING, _ROUNDING_OF_FLOAT64
        )
        sd[sd <= np.maximum(_ROUNDING * np.abs(mean), residue)] = 0
        return mean / scale, sd / scale

    @functools.cached_property
    def held_out_identities(self) -> Array:
        return _identities(self.x_test, self.widths)


def _identities(x: Array, widths: tuple[int, ...]) -> Array:
    return pair_identities(*np.hsplit(x, widths[:1])) if widths else sample_identities(x)


def digest_of(arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for name, array in arrays.items():
        digest.update(f"{name}:{array.dtype.name}:{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
