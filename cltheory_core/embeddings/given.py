"""A user's embeddings, second views and labels, checked against each other."""

import functools
import unicodedata
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import torch

from cltheory_core.analysers.subject import LEAST_SAMPLES
from cltheory_core.data.arrays import Array
from cltheory_core.data.readers.conversion import squeezed
from cltheory_core.data.readers.labels import Labels, as_classes, as_column, as_targets
from cltheory_core.data.splitting import Division, divide, sample_identities
from cltheory_core.problems import refusal

Task: TypeAlias = Literal["classification", "regression"]

_LARGEST, _WIDEST = 1e15, 65536  # The square of a norm must fit float32.
_SAMPLES_PER_CLASS = 4
_SAME_LENGTH = 0.0025  # bfloat16's rounding. A Gaussian's shell is thicker at any d allowed.


@dataclass(frozen=True, eq=False)
class Given:
    """Get one from `checked`."""

    z: Array
    """float32 (samples, d)."""
    views: Array | None
    labels: Array | None
    """Classes as int64 from 0 or `NO_LABEL`, or float32 targets."""
    train_rows: int | None
    """If the user has split them: so many rows are for training, and the rest are held out."""
    notes: tuple[str, ...] = ()

    @functools.cached_property
    def division(self) -> Division:
        chosen = np.arange(len(self.z)) >= (self.train_rows or len(self.z))
        return divide(sample_identities(self.z), self.labels, chosen)

    def with_labels(self, values: Any, task: Task | None, mark: str | None) -> "Given":
        """Raises `InvalidInput`."""
        if task not in (None, "classification", "regression"):
            raise refusal("task", f"{task!r} is unknown", "use classification or regression")
        if values is None:
            for option in ("task",) * bool(task) + ("unlabelled",) * bool(mark):
                raise refusal(option, "does nothing without labels", "give them, or remove it")
            return self
        labels = _labels(values, len(self.z), task, mark, self.train_rows)
        return replace(self, labels=labels.y, notes=tuple(labels.notes))

    @property
    def regression(self) -> bool:
        return self.labels is not None and self.labels.dtype.kind == "f"

    @property
    def classes(self) -> int | None:
        return None if self.labels is None or self.regression else int(self.labels.max()) + 1

    @property
    def normalised(self) -> bool:
        norms = np.sqrt(np.einsum("ij,ij->i", self.z, self.z, dtype=np.float64))
        return bool(norms.std() < _SAME_LENGTH * norms.mean())


def checked(z: Any, views: Any, train_rows: int | None = None) -> Given:
    """From arrays, tensors, frames or lists. Raises `InvalidInput`."""
    z = _matrix("embeddings", z)
    if len(z) < LEAST_SAMPLES or not 2 <= z.shape[1] <= _WIDEST:
        fix = f"give at least {LEAST_SAMPLES} samples as rows, of 2 to {_WIDEST:,} coordinates"
        raise refusal("embeddings", f"has shape {z.shape}", fix)
    if views is not None and (views := _matrix("views", views)).shape != z.shape:
        cause = f"has shape {views.shape}, and the embeddings have {z.shape}"
        raise refusal("views", cause, "give a second view of each sample, in the same order")
    return Given(z, views, None, train_rows)


def as_array(field: str, values: Any) -> Array:
    if isinstance(values, torch.Tensor):  # NumPy has no bfloat16.
        values = (values.float() if values.is_floating_point() else values).numpy(force=True)
    try:
        return np.asarray(values)
    except ValueError:
        raise refusal(field, "has rows of different lengths", "make them one array") from None


def _matrix(field: str, values: Any) -> Array:
    x = squeezed(as_array(field, values))
    if x.dtype.kind not in "buif":
        raise refusal(field, f"holds {x.dtype} values", "use real numbers")
    if x.ndim != 2:
        fix = "use (samples, d): pool any tokens or positions, and give second views apart"
        raise refusal(field, f"has shape {x.shape}", fix)
    with np.errstate(over="ignore"):
        single = np.array(x, dtype=np.float32, order="C")
    if not (usable := (np.abs(single) <= _LARGEST).all(axis=1)).all():
        rows = f"{(~usable).sum():,} of its rows, first row {usable.argmin()} (from 0)"
        cause = f"has NaN, infinity or a number over {_LARGEST:g} in {rows}"
        raise refusal(field, cause, "remove or scale those rows")
    if (x.any(axis=1) & ~single.any(axis=1)).any():
        raise refusal(field, "has rows so small that float32 rounds them to 0", "scale them up")
    return single


def _labels(
    values: Any, count: int, task: Task | None, mark: str | None, train_rows: int | None
) -> Labels:
    y = as_array("labels", values)
    if y.shape == (count + 1, 1):
        fix = f"give {count:,} values, or set header=true if the first is a column's name"
        raise refusal("labels", f"has shape {y.shape}", fix)
    y = as_column("labels", y, count)
    if y.dtype == object or np.ma.is_masked(values):
        import pandas as pd  # Slow to import.

        gaps = pd.isna(y) | np.ma.getmaskarray(values).ravel() if np.ma.isMA(values) else pd.isna(y)
        kinds = {isinstance(one, str) for one in y[~gaps].tolist()}
        y = np.where(gaps, "" if True in kinds else np.nan, y.astype(object))
        y = np.array(y.tolist()) if len(kinds) < 2 else y
    if y.dtype == object:
        raise refusal("labels", "mixes text and numbers", "write them all alike")
    fractions = y.dtype.kind == "f" and (y[np.isfinite(y)] % 1).any()
    if task == "regression" or (task is None and fractions):
        return as_targets("labels", y, mark)
    held_out = np.arange(count) >= (train_rows or count)
    labels = as_classes("labels", y, mark, held_out, confirmed=task is not None)
    if task is None:
        _check_class_names(labels.class_names, count)
    return labels


def _check_class_names(classes: list[str], count: int) -> None:
    if _SAMPLES_PER_CLASS * len(classes) > count:
        cause = f"has {len(classes):,} different values in {count:,} samples, so may not be classes"
        raise refusal("labels", cause, "set task to classification or regression")
    first: dict[str, str] = {}
    for name in classes:
        plain = unicodedata.normalize("NFKC", name).casefold().strip().rstrip(".")
        if (other := first.setdefault(plain, name)) != name:
            fix = "spell them alike, or set task to classification if they are two classes"
            raise refusal("labels", f"has both {other!r} and {name!r}", fix)
