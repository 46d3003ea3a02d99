"""Reading a user's .npz. Anything ambiguous is refused, and nothing is unpickled."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from os import PathLike

import numpy as np

from cltheory_core.data.arrays import Array, Arrays, held_out_fifth
from cltheory_core.problems import InvalidInput, Problem

_NAMES: tuple[str, ...] = ("x_train", "x_test", "y_train", "y_test")
_HOW_TO_SAVE = "save it with numpy.savez(file, x_train=..., x_test=..., y_train=..., y_test=...)"
_MIN_SAMPLES = 2


def load_npz(path: str | PathLike[str], *, max_bytes: int | None = None) -> Arrays:
    """Read `x_train`, and optionally `x_test`, `y_train` and `y_test`, from an .npz file.

    Without `x_test`, a fixed fifth of `x_train` is held out. `max_bytes` limits the unpacked size.
    Raises `InvalidInput` with the array at fault.
    """
    raw = _read(path, max_bytes)
    x = {name: _samples(name, raw[name]) for name in _NAMES[:2] if name in raw}
    y = _labels(raw, x)
    if "x_test" not in x:
        test = held_out_fifth(len(x["x_train"]))
        x = {"x_train": x["x_train"][~test], "x_test": x["x_train"][test]}
        y = y and {"y_train": y["y_train"][~test], "y_test": y["y_train"][test]}
    _check_splits(x["x_train"], x["x_test"])
    return Arrays(**x, **y)


def _refuse(field: str, cause: str, fix: str) -> InvalidInput:
    return InvalidInput(Problem(field, cause, fix))


def _read(path: str | PathLike[str], max_bytes: int | None) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if max_bytes is not None and size > max_bytes:
                cause = f"unpacks to {size:,} bytes, over the limit of {max_bytes:,}"
                raise _refuse("file", cause, "upload a subset, or store images as uint8")
            members = _members(archive)
            _check_names(members)
            return {name: _read_array(archive, members[name]) for name in _NAMES if name in members}
    except InvalidInput:
        raise
    except Exception as error:  # A damaged file raises almost anything, from zipfile or NumPy.
        if isinstance(error, FileNotFoundError | PermissionError):
            raise
        raise _refuse("file", f"is not a whole .npz file ({error})", _HOW_TO_SAVE) from error


def _members(archive: zipfile.ZipFile) -> dict[str, str]:
    """Each array's file in the archive, by the array's name in lower case."""
    members = {}
    for member in archive.namelist():
        if member.endswith(".npy") and not member.startswith("__MACOSX/"):
            name = member.removesuffix(".npy").lower()
            if name in members:
                raise _refuse(name, "appears twice", "keep one of them")
            members[name] = member
    return members


def _read_array(archive: zipfile.ZipFile, member: str) -> Array:
    try:
        with archive.open(member) as file:
            array: Array = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, MemoryError) as error:
        fix = "save a plain array of numbers or strings, not Python objects"
        raise _refuse(member.removesuffix(".npy"), f"cannot be read ({error})", fix) from error
    return array


def _check_names(raw: Mapping[str, str]) -> None:
    if "x_train" not in raw:
        found = ", ".join(raw) or "no arrays"
        raise _refuse("x_train", f"is missing (the file holds {found})", _HOW_TO_SAVE)
    # Other arrays are passed over only if none of them can be a split or labels in disguise.
    absent = [name for name in _NAMES if name not in raw]
    if absent and (unread := sorted(raw.keys() - _NAMES)):
        fix = f"rename it to whichever of {', '.join(absent)} it is, or remove it"
        raise _refuse(unread[0], "would not be read", fix)
    if "y_test" in raw and not {"y_train", "x_test"} <= raw.keys():
        raise _refuse("y_test", "needs y_train and x_test beside it", "add them, or remove it")
    if {"y_train", "x_test"} <= raw.keys() and "y_test" not in raw:
        raise _refuse("y_test", "is missing", "label both splits, or neither")


def _samples(name: str, x: Array) -> Array:
    if x.dtype.kind not in "buif":
        raise _refuse(name, f"holds {x.dtype} values", "use real numbers")
    if x.ndim not in (2, 3, 4) or x.size == 0:
        fix = "use (samples, features) or (samples, height, width, channels)"
        raise _refuse(name, f"has shape {x.shape}", fix)
    if x.dtype.kind == "f":
        usable = (np.abs(x) <= np.finfo(np.float32).max).reshape(len(x), -1).all(axis=1)
        if not usable.all():
            cause = f"sample {usable.argmin()} holds NaN, infinity or a number too big for float32"
            raise _refuse(name, cause, "remove or impute such values")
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
    raise _refuse(name, f"has shape {x.shape}", "give images 1 channel (grey) or 3 (RGB)")


def _pixels(name: str, x: Array) -> Array:
    low, high = float(x.min()), float(x.max())
    if low >= 0 and high <= 1:
        return np.ascontiguousarray(x, dtype=np.float32)
    if low >= 0 and high <= 255 and (x.dtype.kind != "f" or np.array_equal(x, np.round(x))):
        return np.ascontiguousarray(x, dtype=np.uint8)
    fix = "use whole numbers from 0 to 255, or fractions from 0 to 1, without normalising"
    raise _refuse(name, f"has pixels from {low:g} to {high:g}", fix)


def _labels(raw: Mapping[str, Array], x: Mapping[str, Array]) -> dict[str, Array]:
    """Class labels of any kind, renumbered from 0 in sorted order."""
    columns = {
        name: _label_column(name, raw[name], len(x[name.replace("y", "x")]))
        for name in ("y_train", "y_test")
        if name in raw
    }
    if not columns:
        return {}
    if len({column.dtype.kind for column in columns.values()}) > 1:
        raise _refuse("y_test", "and y_train mix text and numbers", "label both splits alike")
    classes = np.unique(np.concatenate(list(columns.values())))
    return {name: np.searchsorted(classes, y).astype(np.int64) for name, y in columns.items()}


def _label_column(name: str, y: Array, count: int) -> Array:
    if y.shape not in ((count,), (count, 1)):
        fix = f"give one class for each of the {count:,} samples (for one-hot rows, use argmax)"
        raise _refuse(name, f"has shape {y.shape}", fix)
    y = y.reshape(count)
    if y.dtype.kind in "US":
        return np.char.decode(y, errors="backslashreplace") if y.dtype.kind == "S" else y
    if y.dtype.kind in "bui" or (y.dtype.kind == "f" and np.isfinite(y).all() and not any(y % 1)):
        return y.astype(np.int64)
    raise _refuse(name, "is not a column of classes", "use whole numbers or strings, with no NaN")


def _check_splits(train: Array, test: Array) -> None:
    if train.shape[1:] != test.shape[1:]:
        cause = f"has samples of shape {test.shape[1:]}, but x_train's are {train.shape[1:]}"
        raise _refuse("x_test", cause, "give both splits the same layout")
    if train.dtype != test.dtype:
        raise _refuse("x_test", "and x_train differ in pixel range", "scale both splits alike")
    if min(len(train), len(test)) < _MIN_SAMPLES:
        cause = f"leaves {len(train)} training and {len(test)} held-out samples"
        raise _refuse("x_train", cause, f"give each split at least {_MIN_SAMPLES}")
