"""Reading a user's .npz or .npy. Anything ambiguous is refused, and nothing is unpickled."""

import zipfile
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import IO

import numpy as np

from cltheory_core.data.arrays import NAMES, Array, Arrays, check_split_sizes
from cltheory_core.data.readers.conversion import as_classes, as_samples, as_targets
from cltheory_core.data.readers.zips import open_zip
from cltheory_core.problems import check_size, refusal, unreadable

NPY_MAGIC = np.lib.format.MAGIC_PREFIX
_HOW_TO_SAVE = "save it with numpy.savez(file, x_train=..., x_test=..., y_train=..., y_test=...)"


def load_npz(
    path: str | PathLike[str], *, max_bytes: int | None = None, regression: bool = False
) -> Arrays:
    """Read `x_train`, and optionally `x_test`, `y_train` and `y_test`, from an .npz file.

    Without `x_test`, a fixed fifth of `x_train` is held out. `max_bytes` limits the unpacked size.
    With `regression`, `y` holds numbers to predict, and not classes.
    Raises `InvalidInput` with the array at fault.
    """
    raw = _read_npz(path, max_bytes, _splits_and_labels)
    x = {name: as_samples(name, raw[name]) for name in NAMES[:2] if name in raw}
    y = {n: _column(n, raw[n], len(x[n.replace("y", "x")])) for n in NAMES[2:] if n in raw}
    y, class_names = (as_targets(y), []) if regression else as_classes(y)
    if "x_test" in x:
        arrays = Arrays(x["x_train"], x["x_test"], y.get("y_train"), y.get("y_test"))
    else:
        arrays = Arrays.split(x["x_train"], y.get("y_train"))
    _check_splits(arrays.x_train, arrays.x_test)
    return arrays.described((), class_names)


def load_npy(path: str | PathLike[str], *, max_bytes: int | None = None) -> Arrays:
    """Unlabelled samples."""
    arrays = Arrays.split(as_samples("file", read_arrays(path, max_bytes=max_bytes)["x"]))
    check_split_sizes("file", len(arrays.x_train), len(arrays.x_test))
    return arrays


def read_arrays(path: str | PathLike[str], *, max_bytes: int | None = None) -> dict[str, Array]:
    """An .npz's arrays as they are, by their names in lower case. An .npy's one array is `x`."""
    with Path(path).open("rb") as file:
        if file.read(len(NPY_MAGIC)) != NPY_MAGIC:
            return _read_npz(path, max_bytes, list)
        check_size("has", Path(path).stat().st_size, max_bytes, "use a subset")
        file.seek(0)
        with unreadable("file", "is not a whole .npy file", "save it with numpy.save"):
            array = _read_array("file", file)
        if file.read(1):
            raise refusal("file", "goes on after its first array", "save all samples as one array")
        return {"x": array}


def _read_npz(
    path: str | PathLike[str],
    max_bytes: int | None,
    choose: Callable[[Mapping[str, str]], Iterable[str]],
) -> dict[str, Array]:
    with (
        unreadable("file", "is not a whole .npz file", _HOW_TO_SAVE),
        open_zip(path, max_bytes) as archive,
    ):
        members, arrays = _members(archive), {}
        for name in choose(members):
            with archive.open(members[name]) as file:
                arrays[name] = _read_array(members[name].removesuffix(".npy"), file)
        return arrays


def _members(archive: zipfile.ZipFile) -> dict[str, str]:
    """Each array's file in the archive, by the array's name in lower case."""
    members = {}
    for member in archive.namelist():
        if member.endswith(".npy") and not member.startswith("__MACOSX/"):
            name = member.removesuffix(".npy").lower()
            if name in members:
                raise refusal(name, "appears twice", "keep one of them")
            members[name] = member
    return members


def _read_array(name: str, file: IO[bytes]) -> Array:
    try:
        array: Array = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, MemoryError) as error:
        fix = "save a plain array of numbers or strings, not Python objects"
        raise refusal(name, f"cannot be read ({error})", fix) from error
    return array


def _splits_and_labels(raw: Mapping[str, str]) -> list[str]:
    if "x_train" not in raw:
        found = ", ".join(raw) or "no arrays"
        raise refusal("x_train", f"is missing (the file holds {found})", _HOW_TO_SAVE)
    # Other arrays are passed over only if none of them can be a split or labels in disguise.
    absent = [name for name in NAMES if name not in raw]
    if absent and (unread := sorted(raw.keys() - NAMES)):
        fix = f"rename it to whichever of {', '.join(absent)} it is, or remove it"
        raise refusal(unread[0], "would not be read", fix)
    if "y_test" in raw and not {"y_train", "x_test"} <= raw.keys():
        raise refusal("y_test", "needs y_train and x_test beside it", "add them, or remove it")
    if {"y_train", "x_test"} <= raw.keys() and "y_test" not in raw:
        raise refusal("y_test", "is missing", "label both splits, or neither")
    return [name for name in NAMES if name in raw]


def _column(name: str, y: Array, count: int) -> Array:
    if y.shape not in ((count,), (count, 1)):
        fix = f"give one value for each of the {count:,} samples (for one-hot rows, use argmax)"
        raise refusal(name, f"has shape {y.shape}", fix)
    return y.reshape(count)


def _check_splits(train: Array, test: Array) -> None:
    if train.shape[1:] != test.shape[1:]:
        cause = f"has samples of shape {test.shape[1:]}, but x_train's are {train.shape[1:]}"
        raise refusal("x_test", cause, "give both splits the same layout")
    if train.dtype != test.dtype:
        raise refusal("x_test", "and x_train differ in pixel range", "scale both splits alike")
    check_split_sizes("x_train", len(train), len(test))
