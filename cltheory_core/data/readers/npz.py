"""Reading a user's .npz or .npy. Anything ambiguous is refused, and nothing is unpickled."""

import contextlib
import zipfile
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import IO

import numpy as np

from cltheory_core.data.arrays import NAMES, SECOND_SIDE, Array, Arrays
from cltheory_core.data.readers.array_names import usual_roles
from cltheory_core.data.readers.conversion import as_samples, squeezed
from cltheory_core.data.readers.formats import NPY_MAGIC
from cltheory_core.data.readers.labels import UNLABELLED, Labels, as_classes, as_column, as_targets
from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.data.readers.zips import open_zip
from cltheory_core.data.splitting import MOST_PAIRS_OF_A_SAMPLE, NO_LABEL, sample_identities
from cltheory_core.problems import InvalidInput, check_size, refusal, some, suggest, unreadable

_HOW_TO_SAVE = "save it with numpy.savez(file, x_train=..., x_test=..., y_train=..., y_test=...)"
_SPARE = "x_unlabelled"

Found = dict[str, Array | InvalidInput]
"""A file's arrays. One that cannot be read is its refusal, which matters only if it is wanted."""


def load_npz(
    path: str | PathLike[str], *, max_bytes: int | None = None, regression: bool = False
) -> Arrays:
    """Read a data set from an .npz file. `load_dataset` reads other formats too.

    The file holds `x_train`, and optionally `x_test`, `y_train` and `y_test`. Without `x_test`, a
    fixed fifth of `x_train` is held out. For paired data, `x2_train` and `x2_test` hold each
    sample's partner, as a vector. Nothing is unpickled.

    Args:
        path: The .npz file.
        max_bytes: The largest size that the arrays may have once they are unpacked. By default
            there is no limit.
        regression: Whether `y_train` and `y_test` hold numbers to predict, and not classes.

    Returns:
        The data, to pass to `configure`, `train` or `run` as `datasets={"mine": ...}`.

    Raises:
        InvalidInput: If the file is malformed or too large. The message names the array at fault.

    Example:
        >>> import tempfile, numpy as np
        >>> from cltheory import load_npz
        >>> x = np.random.default_rng(0).normal(size=(1000, 6))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     np.savez(f"{folder}/data.npz", x_train=x[:800], x_test=x[800:])
        ...     data = load_npz(f"{folder}/data.npz")
        >>> data.x_train.shape, data.x_test.shape
        ((800, 6), (200, 6))
    """
    options = ReadingOptions(task="regression" if regression else None)
    return to_arrays(read_arrays(path, max_bytes=max_bytes), options)


def to_arrays(found: Found, options: ReadingOptions) -> Arrays:
    names, notes = _roles(found, options)
    raw = {role: readable(found[name]) for role, name in names.items()}
    splits = [split for split in ("train", "test") if f"x_{split}" in raw]
    parts = [as_samples(names[f"x_{s}"], raw[f"x_{s}"], options.image_shape) for s in splits]
    _check_alike(names["x_train"], names.get("x_test", ""), parts[0], parts[-1])
    x = np.concatenate(parts) if parts[1:] else parts[0]
    widths: tuple[int, ...] = ()
    if "x2_train" in names:
        partners = _partners(names, raw, parts)
        x, widths = np.hstack([x, partners]), (x.shape[1], partners.shape[1])
        notes.append(f"It is paired data, with sides of {widths[0]} and {widths[1]} features.")
        for name, side in zip(("first", "second"), np.hsplit(x, widths[:1]), strict=True):
            if common := int((np.bincount(sample_identities(side)) > MOST_PAIRS_OF_A_SAMPLE).sum()):
                notes.append(
                    f"{common:,} {name} sides are each in over {MOST_PAIRS_OF_A_SAMPLE} pairs, so "
                    "are taken for classes, and may be in both splits."
                )
    held_out = np.arange(len(x)) >= len(parts[0])
    labels = Labels(None, [], [])
    if field := names.get("y_train"):
        columns = [
            as_column(names[f"y_{split}"], raw[f"y_{split}"], len(part))
            for split, part in zip(splits, parts, strict=True)
        ]
        if len({column.dtype.kind in "US" for column in columns}) > 1:
            raise refusal(names["y_test"], f"and {field} mix text and numbers", "label both alike")
        y, mark = np.concatenate(columns), options.unlabelled
        regression = options.task == "regression"
        labels = as_targets(field, y, mark) if regression else as_classes(field, y, mark, held_out)
    elif options.task or options.unlabelled:
        raise refusal("y_train", "is missing, so there is nothing to predict", "add it")
    y_all = labels.y
    if spare := names.get(_SPARE):
        more = as_samples(spare, raw[_SPARE], options.image_shape)
        _check_alike(names["x_train"], spare, parts[0], more)
        if y_all is not None and y_all.dtype.kind == "f":
            raise refusal(spare, "has no numbers to predict", f"set drop={spare}")
        x, held_out = np.concatenate([x, more]), np.pad(held_out, (0, len(more)))
        y_all = None if y_all is None else np.pad(y_all, (0, len(more)), constant_values=NO_LABEL)
    del raw, parts
    found.clear()  # The split makes a copy.
    arrays = Arrays.split(x, y_all, held_out, widths)
    return arrays.described(notes + labels.notes, labels.class_names)


def _partners(names: Mapping[str, str], raw: Mapping[str, Array], firsts: list[Array]) -> Array:
    """The second sides of both splits."""
    if spare := names.get(_SPARE):
        raise refusal(spare, "has no partners", f"set drop={spare}")
    if ("x_test" in names) != ("x2_test" in names):
        lacking = "x2_test" if "x_test" in names else "x_test"
        raise refusal(lacking, "is missing", "hold out both sides of each pair, or neither")
    seconds = []
    for role, first in zip(SECOND_SIDE, firsts, strict=False):
        name, second = names[role], squeezed(raw[role])
        if first.ndim != 2 or second.ndim != 2:
            fix = "give each side as (pairs, features), with an image's row once for each caption"
            raise refusal(name, "makes paired data, whose two sides must be vectors", fix)
        seconds.append(as_samples(name, second))
        if len(second) != len(first):
            cause = f"has {len(second):,} rows, and its first side has {len(first):,}"
            raise refusal(name, cause, "give row i of each side to pair i")
    _check_alike(names["x2_train"], names.get("x2_test", ""), seconds[0], seconds[-1])
    return np.concatenate(seconds)


def readable(array: Array | InvalidInput) -> Array:
    if isinstance(array, InvalidInput):
        raise array
    return array


def read_arrays(path: str | PathLike[str], *, max_bytes: int | None = None) -> Found:
    """An .npz's arrays as they are, by their names in lower case. An .npy's one array is `x`."""
    with Path(path).open("rb") as file:
        if file.read(len(NPY_MAGIC)) != NPY_MAGIC:
            return dict(_read_npz(path, max_bytes))
        check_size("has", Path(path).stat().st_size, max_bytes, "use a subset")
        file.seek(0)
        with unreadable("file", "is not a whole .npy file", "save it with numpy.save"):
            array = readable(_read_array("file", file))
        if file.read(1):
            raise refusal("file", "goes on after its first array", "save all samples as one array")
        return {"x": array}


def _read_npz(
    path: str | PathLike[str], max_bytes: int | None
) -> Iterator[tuple[str, Array | InvalidInput]]:
    with (
        unreadable("file", "is not a whole .npz file", _HOW_TO_SAVE),
        open_zip(path, max_bytes) as archive,
    ):
        for name, member in _members(archive).items():
            with archive.open(member) as file:
                yield name, _read_array(member.removesuffix(".npy"), file)


def _members(archive: zipfile.ZipFile) -> dict[str, str]:
    """Each file in the archive, by its array's name in lower case."""
    members = {}
    for member in archive.namelist():
        if not (member.startswith("__MACOSX/") or member.endswith("/")):
            name = member.removesuffix(".npy").lower()
            if name in members:
                raise refusal(name, "appears twice", "keep one of them")
            members[name] = member
    return members


def _read_array(name: str, file: IO[bytes]) -> Array | InvalidInput:
    try:
        array: Array = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, MemoryError) as error:
        fix = "save a plain array of numbers or strings, not Python objects"
        return refusal(name, f"cannot be read ({error})", fix)
    return array


def _roles(found: Found, options: ReadingOptions) -> tuple[dict[str, str], list[str]]:
    """The array for each role that has one, and notes that account for every array."""
    given = {role: name.lower() for role in NAMES + SECOND_SIDE if (name := getattr(options, role))}
    dropped = [name.lower() for name in options.drop]
    for option, name in (*given.items(), *(("drop", name) for name in dropped)):
        if name not in found:
            raise refusal(option, f"there is no array {name!r}", suggest(name, found))
    left = {name: array for name, array in found.items() if name not in dropped}
    names = usual_roles(left, given)
    unread = {n: a for n, a in left.items() if n not in names.values() and hasattr(a, "shape")}
    if "x_train" not in names:
        matrices = [name for name in unread if readable(unread[name]).ndim > 1]
        if len(matrices) != 1:
            fix = f"name its array, as in x_train={matrices[0]}" if matrices else _HOW_TO_SAVE
            fix += f", and for pairs also x2_train={matrices[1]}" if len(matrices) == 2 else ""
            cause = f"is missing (the file holds {some([*left], 10) or 'no arrays'})"
            raise refusal("x_train", cause, fix)
        del unread[names.setdefault("x_train", matrices[0])]
    if (
        len(
            spare := [
                n for n, a in unread.items() if UNLABELLED.fullmatch(n) and readable(a).ndim > 1
            ]
        )
        == 1
    ):
        del unread[names.setdefault(_SPARE, spare[0])]
    for name, array in unread.items():
        _check_is_spare(name, readable(array), readable(found[names["x_train"]]), names)
    if "x2_test" in names and "x2_train" not in names:
        raise refusal("x2_train", "is missing", f"add or name it, or set drop={names['x2_test']}")
    if "y_test" in names and not {"y_train", "x_test"} <= names.keys():
        fix = f"add or name them, or set drop={names['y_test']}"
        raise refusal(names["y_test"], "needs y_train and x_test beside it", fix)
    if {"y_train", "x_test"} <= names.keys() and "y_test" not in names:
        fix = f"add or name it, or set drop={names['x_test']} to hold out a fifth"
        raise refusal("y_test", "is missing", fix)
    notes = []
    if len(found) > 1 and (renamed := [f"{n} as {r}" for r, n in names.items() if n != r]):
        notes.append(f"The arrays were read under other names: {', '.join(renamed)}.")
    if others := [name for name in found if name not in names.values()]:
        notes.append(f"Arrays that were not read: {some(others, 20)}.")
    rows = readable(found[names["x_train"]]).shape[:1]
    alike = [n for n, a in unread.items() if readable(a).shape[:-1] == rows]
    if alike and "x2_train" not in names:
        notes.append(f"If {alike[0]} is the second side of pairs, set x2_train={alike[0]}.")
    return names, notes


def _check_is_spare(name: str, array: Array, x: Array, names: Mapping[str, str]) -> None:
    """An array is passed over only if it cannot be labels or a split that the file lacks."""
    with contextlib.suppress(InvalidInput):
        array = as_column(name, array, len(x) if x.ndim else 0)
    as_long = array.shape[:1] == x.shape[:1]
    names_rows = array.dtype.kind in "US" and len(np.unique(array)) == array.size
    fits = {
        "y_train": as_long and array.ndim == 1 and not names_rows,
        "x_test": not as_long and array.ndim > 1 and array.shape[1:] == x.shape[1:],
    }
    for role in (role for role in fits if fits[role] and role not in names):
        raise refusal(name, "would not be read", f"set {role}={name} if it is that, or drop={name}")


def _check_alike(first: str, second: str, train: Array, test: Array) -> None:
    if train.shape[1:] != test.shape[1:]:
        cause = f"has samples of shape {test.shape[1:]}, and training's are {train.shape[1:]}"
        raise refusal(second, cause, "give both splits the same layout")
    if train.dtype != test.dtype:
        cause = f"and {first} differ in pixel range"
        raise refusal(second, cause, "scale both splits alike")
