"""From arrays as users have them, to the types and layout of `Arrays`."""

from collections.abc import Mapping

import numpy as np

from cltheory_core.data.arrays import Array
from cltheory_core.problems import refusal

UNKNOWN = ["na", "n/a", "nan", "null", "<na>", "#n/a", "?"]
"""In lower case, what stands for a label that is missing."""


def as_samples(name: str, x: Array) -> Array:
    if x.dtype.kind not in "buif":
        raise refusal(name, f"holds {x.dtype} values", "use real numbers")
    if x.ndim not in (2, 3, 4) or x.size == 0:
        fix = "use (samples, features) or (samples, height, width, channels)"
        raise refusal(name, f"has shape {x.shape}", fix)
    if x.dtype.kind == "f":
        usable = (np.abs(x) <= np.finfo(np.float32).max).reshape(len(x), -1).all(axis=1)
        if not usable.all():
            cause = f"sample {usable.argmin()} holds NaN, infinity or a number too big for float32"
            raise refusal(name, cause, "remove or impute such values")
    if x.ndim == 2:
        return np.ascontiguousarray(x, dtype=np.float32)
    return _pixels(name, _channels_last(name, x))


def _channels_last(name: str, x: Array) -> Array:
    if x.ndim == 3:
        return x[..., None]
    if x.shape[-1] in (1, 3):
        return x
    if x.shape[1] in (1, 3):
        return np.moveaxis(x, 1, -1)
    raise refusal(name, f"has shape {x.shape}", "give images 1 channel (grey) or 3 (RGB)")


def _pixels(name: str, x: Array) -> Array:
    low, high = float(x.min()), float(x.max())
    if low >= 0 and high <= 1:
        return np.ascontiguousarray(x, dtype=np.float32)
    if low >= 0 and high <= 255 and (x.dtype.kind != "f" or np.array_equal(x, np.round(x))):
        return np.ascontiguousarray(x, dtype=np.uint8)
    fix = "use whole numbers from 0 to 255, or fractions from 0 to 1, without normalising"
    raise refusal(name, f"has pixels from {low:g} to {high:g}", fix)


def as_classes(labels: Mapping[str, Array]) -> tuple[dict[str, Array], list[str]]:
    """Columns of class labels of any kind, renumbered from 0 in sorted order, and their names."""
    columns = {name: _class_column(name, y) for name, y in labels.items()}
    if not columns:
        return {}, []
    if len({column.dtype.kind for column in columns.values()}) > 1:
        raise refusal("y_test", "and y_train mix text and numbers", "label both splits alike")
    classes = np.unique(np.concatenate(list(columns.values())))
    numbered = {name: np.searchsorted(classes, y).astype(np.int64) for name, y in columns.items()}
    return numbered, [str(name) for name in classes]


def _class_column(name: str, y: Array) -> Array:
    if y.dtype.kind in "US":
        return np.char.decode(y, "utf-8", "backslashreplace") if y.dtype.kind == "S" else y
    if y.dtype.kind in "bui" or (y.dtype.kind == "f" and np.isfinite(y).all() and not any(y % 1)):
        return y.astype(np.int64)
    fix = "use whole numbers or strings, with no NaN; for numbers to predict, set task=regression"
    raise refusal(name, "is not a column of classes", fix)


def as_targets(columns: Mapping[str, Array]) -> dict[str, Array]:
    """Columns of numbers to predict."""
    targets = {name: as_samples(name, y[:, None])[:, 0] for name, y in columns.items()}
    for name, y in targets.items():
        if y.min() == y.max():
            raise refusal(name, f"is always {y[0]:g}", "give a target that varies")
    return targets
