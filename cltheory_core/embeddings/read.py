"""From a user's arrays or files to checked embeddings, views and labels. A doubt is refused."""

from __future__ import annotations

import contextlib
import fnmatch
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cltheory_core.data.arrays import Array
from cltheory_core.data.readers.formats import format_of
from cltheory_core.data.readers.npz import read_arrays
from cltheory_core.data.readers.options import REPEATABLE, ReadingOptions
from cltheory_core.data.readers.table.read import read_sheet
from cltheory_core.embeddings.given import Given, Task, as_array, checked
from cltheory_core.problems import InvalidInput, refusal, some, suggest, unreadable

if TYPE_CHECKING:
    from cltheory_core.data.readers.table.cleaning import Table
    from cltheory_core.data.readers.table.sheet import Sheet

_ARRAYS = ("npy", "npz", "safetensors")
_USUAL_ARRAYS = {
    "embeddings": ("x", "z", "embeddings", "embedding", "features"),
    "views": ("views", "x2", "z2"),
    "labels": ("y", "labels", "label", "targets", "target"),
}
_USUAL_COLUMNS = {"labels": ("labels", "label", "class", "target")}


class File:
    """A file's arrays or columns. Each is taken for at most one role."""

    def __init__(self, path: Path, arrays: Mapping[str, Array], table: Table | None = None) -> None:
        self.path, self._left, self.table = path, dict(arrays), table
        self.is_table, self.notes = table is not None, list(table.notes if table else ())
        self.taken: dict[str, Sequence[str]] = {}
        """The names of what each role took."""
        self.train_rows: int | None = None
        """Set once `x_train` and `x_test` have been taken as the embeddings."""

    @property
    def has_categorical_labels(self) -> bool:
        return bool(self.table and self.table.categorical & {*self.taken.get("labels", ())})

    def take(self, role: str, name: str | None) -> Array | None:
        """What has this name, or with no name what has a usual one. `e*` names many columns."""
        if name is not None:
            if not (found := self._matching(name)):
                neither = "names no file, and " if role != "embeddings" else ""
                cause = f"{name!r} {neither}is not in {self.path.name}"
                raise refusal(role, cause, suggest(name, [*self._left][:50]))
            if name != "*" and (odd := _misfits(found, r"\d+")):
                fix = "drop it, or narrow the pattern, as in 'e[0-9]*'"
                raise refusal(role, f"{name!r} also matches {some(odd)}", fix)
            return self._taken(role, found)
        if role != "views" and (split := self._split(role)) is not None:
            return split
        usual = (_USUAL_COLUMNS if self.is_table else _USUAL_ARRAYS).get(role, ())
        if len(found := [one for one in self._left if one.lower() in usual]) > 1:
            raise refusal(role, f"could be {' or '.join(found)}", f"set {role} to one of them")
        return self._taken(role, found) if found else None

    def take_any(self, role: str, name: str | None) -> Array:
        """Failing `take`, the one array left, or all the columns if they look like coordinates."""
        if (found := self.take(role, name)) is not None:
            return found
        names = [n for n, a in self._left.items() if self.is_table or a.ndim > 1] or [*self._left]
        if not names:
            raise refusal(role, f"{self.path.name} has nothing left for them", "add them to it")
        if len(names) > 1 and (role == "labels" or not self.is_table):
            alone = "drop the others" if self.is_table else "save that one alone"
            fix = f"set {role} to one" if role == "embeddings" else alone
            raise refusal(role, f"could be any of {some(names)} in {self.path.name}", fix)
        if role != "labels" and self.is_table and (odd := self._odd_columns()):
            cause = f"{some(odd)} in {self.path.name} may not be among the coordinates"
            fix = "give it as labels or views, drop it, or set embeddings to the columns ('*': all)"
            raise refusal(role, cause, fix)
        return self._taken(role, names)

    def unread(self) -> list[str]:
        return [f"Not read from {self.path.name}: {some([*self._left])}."] if self._left else []

    def _matching(self, name: str) -> list[str]:
        if name in self._left:
            return [name]
        patterns = re.escape(name) + r"(\[\d+\])?", fnmatch.translate(name)
        for pattern in patterns[: 1 + self.is_table]:
            if found := [one for one in self._left if re.fullmatch(pattern, one, re.IGNORECASE)]:
                return found
        return []

    def _split(self, role: str) -> Array | None:
        """`x_train` and then `x_test`, or their labels."""
        letter = "x" if role == "embeddings" else "y"
        names = [f"{letter}_train", f"{letter}_test"]
        if self.is_table or not self._left.keys() >= {*names}:
            return None
        train, test = (np.atleast_1d(self._left.pop(name)) for name in names)
        if train.shape[1:] != test.shape[1:] or (train.dtype.kind in "US") != (
            test.dtype.kind in "US"
        ):
            raise refusal(names[1], f"and {names[0]} are not of one kind", "save them alike")
        if self.train_rows not in (None, len(train)):
            raise refusal("y_train", "and x_train differ in length", "label each sample once")
        self.train_rows = len(train)
        self.notes.append(f"The {role} are {' and then '.join(names)}.")
        return np.concatenate([train, test])

    def _odd_columns(self) -> list[str]:
        """Text, whole numbers among fractions, and names that break the others' numbering."""
        kinds = {name: column.dtype.kind for name, column in self._left.items()}
        if text := [name for name, kind in kinds.items() if kind not in "if"]:
            return text
        whole = [name for name, kind in kinds.items() if kind == "i" and self._left[name].any()]
        if whole and "f" in kinds.values():
            return whole
        return _misfits([*kinds], r"\d+(?=\D*$)")  # The last number: z1[0] and z2[0] are two views.

    def _taken(self, role: str, names: Sequence[str]) -> Array:
        arrays, self.taken[role] = [self._left.pop(name) for name in names], names
        if not self.is_table:
            self.notes += [f"The {role} are the array {names[0]}."] * (self.path.suffix != ".npy")
            return arrays[0]
        text = [name for name, one in zip(names, arrays, strict=True) if one.dtype == object]
        if text and role != "labels":
            raise refusal(role, f"the column {text[0]} holds text", "give it as labels, or drop it")
        span = f"{len(names):,} columns, from {names[0]} to {names[-1]}"
        self.notes.append(f"The {role} are {span if names[1:] else f'the column {names[0]}'}.")
        return np.stack(arrays, axis=1)


def _misfits(names: Sequence[str], numbering: str) -> list[str]:
    """Those that differ from the commonest name in more than their `numbering`."""
    stems = {name: re.sub(numbering, "", name) for name in names}
    ((commonest, count),) = Counter(stems.values()).most_common(1)
    return [name for name, stem in stems.items() if count > 1 and stem != commonest]


def read(
    source: Any,
    name: str | None,
    others: dict[str, Any],
    task: Task | None,
    options: ReadingOptions,
) -> tuple[Given, list[str]]:
    """`others` has the views and the labels. Gives notes on what was taken for what, too."""
    paths = {"embeddings": Path(source)} if isinstance(source, str | PathLike) else {}
    if not paths and name is not None:
        raise refusal("embeddings", "chooses within a file, and this is an array", "remove it")
    paths |= {role: Path(value) for role, value in others.items() if _is_file(value)}
    files = open_files(paths, options)
    main, found, notes = files.get("embeddings"), dict[str, Any](), list[str]()
    for role, value in others.items():
        if file := files.get(role):
            found[role] = file.take_any(role, None)
            notes.append(f"The {role} are from {file.path.name}, row by row.")
            notes += [f"{file.path.name}: {note}" for note in file.notes] + file.unread()
        elif main and (value is None or isinstance(value, str)):
            found[role] = main.take(role, value)
        elif isinstance(value, str):
            raise refusal(role, f"{value!r} names no file", "give a file or an array")
        else:
            found[role] = value
    if task is None and any(file.has_categorical_labels for file in files.values()):
        task, labels = "classification", found["labels"]
        found["labels"] = labels.astype(str) if labels.dtype.kind == "f" else labels
    if main is None:
        return checked(source, found["views"], found["labels"], task), notes
    z = main.take_any("embeddings", name)
    given = checked(z, found["views"], found["labels"], task, main.train_rows)
    for role in sorted(others.keys() & files.keys()):
        _check_order(role, files[role], main)
    return given, main.notes + main.unread() + notes


def _is_file(value: Any) -> bool:
    """Text that names no file names an array or a column."""
    return isinstance(value, PathLike) or (isinstance(value, str) and Path(value).is_file())


def _check_order(role: str, other: File, main: File) -> None:
    """Rows and coordinates are paired by their place, so their names must not say otherwise."""
    if not (other.table and main.table):
        return
    files = f"{other.path.name} and {main.path.name}"
    for name in sorted(other.table.keys.keys() & main.table.keys.keys()):
        for ours, theirs in zip(other.table.keys[name], main.table.keys[name], strict=False):
            if ours != theirs:
                cause = f"{files} differ in their column {name}, first with {ours} and {theirs}"
                fix = f"sort their rows alike, or set drop={name} if they are in one order"
                raise refusal(role, cause, fix)
    columns, coordinates = other.taken[role], main.taken["embeddings"]
    if columns != coordinates and sorted(columns) == sorted(coordinates):
        raise refusal(role, f"{files} have their columns in different orders", "order them alike")


def open_files(paths: Mapping[str, Path], options: ReadingOptions) -> dict[str, File]:
    """By their roles. An option that concerns none of them is refused."""
    kinds = {role: _kind(path) for role, path in paths.items()}
    tables = {role: path for role, path in paths.items() if kinds[role] not in _ARRAYS}
    if not tables:
        options.allow_only("arrays")
    sheets, own = {}, {}
    for role, path in tables.items():
        idle: dict[str, Any] = {}
        if kinds[role] != "csv" and "csv" in kinds.values():
            idle |= {"header": None, "delimiter": None}
        if role != "embeddings" and "embeddings" in tables:
            idle["index"] = None
        own[role] = options.model_copy(update=idle)
        with _named_in_refusals(path):
            sheets[role] = read_sheet(path, None, own[role])
    if len(sheets) > 1:
        own = _with_own_columns(sheets, own, options)
    files = {}
    for role, path in paths.items():
        with _named_in_refusals(path):
            if role in sheets:
                files[role] = _table(path, sheets.pop(role), own[role])
            else:
                files[role] = File(path, _arrays(path, kinds[role]))
    return files


def _kind(path: Path) -> str:
    with _named_in_refusals(path):
        return "safetensors" if path.suffix.lower() == ".safetensors" else format_of(path)


def _with_own_columns(
    sheets: Mapping[str, Sheet], own: Mapping[str, ReadingOptions], options: ReadingOptions
) -> dict[str, ReadingOptions]:
    """A column that an option names is meant in each table that has it."""
    named: dict[str, dict[str, tuple[str, ...]]] = {role: {} for role in sheets}
    for option in REPEATABLE:
        names = getattr(options, option)
        for role, sheet in sheets.items():
            named[role][option] = tuple(name for name in names if sheet.lookup(name))
        if lost := [name for name in names if not any(name in n[option] for n in named.values())]:
            raise refusal(option, f"no table has a column {some(lost)}", "check its spelling")
    return {role: own[role].model_copy(update=named[role]) for role in sheets}


def _table(path: Path, sheet: Sheet, options: ReadingOptions) -> File:
    from cltheory_core.data.readers.table.cleaning import clean

    table = clean(sheet, options)
    return File(path, table.columns, table)


def _arrays(path: Path, kind: str) -> dict[str, Array]:
    if kind != "safetensors":
        return read_arrays(path)
    from safetensors.torch import load_file

    with unreadable("file", "is not a whole .safetensors file", "save it again"):
        tensors = load_file(path)
    return {name.lower(): as_array(name, one) for name, one in tensors.items()}


@contextlib.contextmanager
def _named_in_refusals(path: Path) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        problems = (
            replace(p, field=path.name if p.field == "file" else f"{path.name}, {p.field}")
            for p in error.problems
        )
        raise InvalidInput(*problems) from None
