"""From a user's arrays or files to checked embeddings, views and labels. A doubt is refused."""

import contextlib
import fnmatch
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from cltheory_core.data.arrays import Array
from cltheory_core.data.readers.array_names import usual_roles
from cltheory_core.data.readers.labels import USUAL_TARGETS
from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.embeddings.files import Opened, open_files
from cltheory_core.embeddings.given import Given, Task, checked
from cltheory_core.embeddings.pairing import Key, is_named, paired_rows
from cltheory_core.problems import InvalidInput, refusal, some, suggest

_USUAL_ARRAYS = {
    "embeddings": ("x", "z", "embeddings", "embedding", "features"),
    "views": ("views", "x2", "z2"),
    "labels": ("y", "labels", "label", "targets", "target"),
}
_USUAL_COLUMNS = {"labels": USUAL_TARGETS}


class File:
    """A file's arrays or columns. Each is taken for at most one role."""

    def __init__(self, opened: Opened) -> None:
        self.opened, self.name, self._left = opened, opened.path.name, dict.fromkeys(opened.names)
        self.is_table, self.notes = opened.is_table, list(opened.notes)
        self.taken: dict[str, Sequence[str]] = {}
        """The names of what each role took."""
        self.train_rows: int | None = None
        """Set once a training and a held-out array have been taken as one."""
        self._splits: dict[str, str] | None = None

    @property
    def has_categorical_labels(self) -> bool:
        return not {*self.opened.categorical}.isdisjoint(self.taken.get("labels", ()))

    def take(self, role: str, name: str | None) -> Array | None:
        """What has this name, or with no name what has a usual one. `e*` names many columns."""
        if name is not None:
            if not (found := self._matching(name)):
                neither = "names no file, and " if role != "embeddings" else ""
                cause = f"{name!r} {neither}is not in {self.name}"
                raise refusal(role, cause, suggest(name, [*self._left][:50]))
            if name != "*" and (odd := _misfits(found, r"\d+")):
                fix = "drop it, or narrow the pattern, as in 'e[0-9]*'"
                raise refusal(role, f"{name!r} also matches {some(odd)}", fix)
            return self._taken(role, found)
        usual = (_USUAL_COLUMNS if self.is_table else _USUAL_ARRAYS).get(role, ())
        if len(found := [one for one in self._left if one.lower() in usual]) > 1:
            raise refusal(role, f"could be {' or '.join(found)}", f"set {role} to one of them")
        if found:
            return self._taken(role, found)
        return None if role == "views" or self.is_table else self._split(role)

    def take_any(self, role: str, name: str | None) -> Array:
        """Failing `take`, the one array left, or all the columns if they look like coordinates."""
        if (found := self.take(role, name)) is not None:
            return found
        names = [name for name in self._left if name in self.opened.matrices] or [*self._left]
        if not names:
            raise refusal(role, f"{self.name} has nothing left for them", "add them to it")
        if len(names) > 1 and (role == "labels" or not self.is_table):
            alone = "drop the others" if self.is_table else "save that one alone"
            fix = f"set {role} to one" if role == "embeddings" else alone
            raise refusal(role, f"could be any of {some(names)} in {self.name}", fix)
        columns = self.opened.fetch(names, role == "labels")
        if role != "labels" and self.is_table and (odd := _odd_columns(names, columns)):
            cause = f"{some(odd)} in {self.name} may not be among the coordinates"
            fix = "give it as labels or views, drop it, or set embeddings to the columns ('*': all)"
            raise refusal(role, cause, fix)
        return self._taken(role, names, columns)

    def unread(self) -> list[str]:
        return [f"Not read from {self.name}: {some([*self._left], 20)}."] if self._left else []

    def _matching(self, name: str) -> list[str]:
        if name in self._left:
            return [name]
        patterns = re.escape(name) + r"(\[\d+\])?", fnmatch.translate(name)
        for pattern in patterns[: 1 + self.is_table]:
            if found := [one for one in self._left if re.fullmatch(pattern, one, re.IGNORECASE)]:
                return found
        return []

    def _split(self, role: str) -> Array | None:
        """The training array and then any held-out one, under the names that an upload takes."""
        if self._splits is None:
            if "embeddings" in self.taken:
                return None
            self._splits = usual_roles(self._left, {})
        letter = "x" if role == "embeddings" else "y"
        names = [self._splits.get(f"{letter}_{split}", "") for split in ("train", "test")]
        if names[0] not in self._left or names[1] not in self._left:
            return self._taken(role, names[:1]) if names[0] in self._left else None
        train, test = map(np.atleast_1d, self.opened.fetch(names, role == "labels"))
        if train.shape[1:] != test.shape[1:] or (train.dtype.kind in "US") != (
            test.dtype.kind in "US"
        ):
            raise refusal(names[1], f"and {names[0]} are not of one kind", "save them alike")
        if self.train_rows not in (None, len(train)):
            raise refusal(names[0], "and the embeddings differ in length", "label each sample once")
        self.train_rows, self.taken[role] = len(train), names
        del self._left[names[0]], self._left[names[1]]
        self.notes.append(f"The {role} are {' and then '.join(names)}.")
        return np.concatenate([train, test])

    def _taken(self, role: str, names: Sequence[str], arrays: Sequence[Array] = ()) -> Array:
        self.taken[role] = names
        for name in names:
            del self._left[name]
        arrays = arrays or self.opened.fetch(names, role == "labels")
        if not self.is_table:
            self.notes += [f"The {role} are the array {names[0]}."] * (self.name[-4:] != ".npy")
            return arrays[0]
        text = [name for name, one in zip(names, arrays, strict=True) if one.dtype == object]
        if text and role != "labels":
            raise refusal(role, f"the column {text[0]} holds text", "give it as labels, or drop it")
        span = f"{len(names):,} columns, from {names[0]} to {names[-1]}"
        self.notes.append(f"The {role} are {span if names[1:] else f'the column {names[0]}'}.")
        return np.stack(arrays, axis=1)


def _odd_columns(names: Sequence[str], columns: Sequence[Array]) -> list[str]:
    """Text, whole numbers among fractions, and names that break the others' numbering."""
    named = dict(zip(names, columns, strict=True))
    if text := [name for name, column in named.items() if column.dtype.kind not in "if"]:
        return text
    whole = [name for name, column in named.items() if column.dtype.kind == "i" and column.any()]
    if whole and any(column.dtype.kind == "f" for column in columns):
        return whole
    return _misfits(names, r"\d+(?=\D*$)")  # The last number: z1[0] and z2[0] are two views.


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
    files = {role: File(opened) for role, opened in open_files(paths, options).items()}
    main, found, notes = files.get("embeddings"), dict[str, Any](), list[str]()
    unasked = others["labels"] is None and not (task or options.unlabelled)
    z = main.take("embeddings", name) if main and not main.is_table else None
    for role, value in others.items():
        if file := files.get(role):
            found[role] = file.take_any(role, None)
        elif main and (value is None or isinstance(value, str)):
            with _unless(unasked and role == "labels", notes):
                found[role] = main.take(role, value)
        elif isinstance(value, str):
            raise refusal(role, f"{value!r} names no file", "give a file or an array")
        else:
            _check_indexes(role, value, source)
            found[role] = value
    if main and z is None:
        z = main.take_any("embeddings", name)
    for role in (role for role in others if role in files):
        found[role] = _paired(role, found[role], files[role], main, notes)
    if main and "views" in files:
        _check_columns(files["views"], main)
    given = checked(z if main else source, found["views"], main.train_rows if main else None)
    labels, mark = found.get("labels"), options.unlabelled
    if task is None and any(file.has_categorical_labels for file in files.values()):
        task = "classification"
        if labels is not None and labels.dtype.kind == "f":
            labels = np.array(["" if np.isnan(one) else f"{one:.17g}" for one in labels.ravel()])
    with _unless(unasked, notes):
        given = given.with_labels(labels, task, mark)
    return given, [*(main.notes + main.unread() if main else ()), *notes, *given.notes]


@contextlib.contextmanager
def _unless(unasked: bool, notes: list[str]) -> Iterator[None]:
    """A fault in labels that nobody asked for is only a note."""
    try:
        yield
    except InvalidInput as error:
        if not unasked:
            raise
        notes.append(f"The labels were left out ({error.problems[0]}).")


def _is_file(value: Any) -> bool:
    """Text that names no file names an array or a column."""
    return isinstance(value, PathLike) or (isinstance(value, str) and Path(value).is_file())


def _check_indexes(role: str, values: Any, source: Any) -> None:
    """Of two of pandas' objects. Either may have been numbered anew, so only the user can tell."""
    if hasattr(values, "iloc") and hasattr(source, "iloc"):
        ours, theirs = source.index.tolist(), values.index.tolist()
        if ours != theirs and {*ours} <= {*theirs}:
            fix = f"give {role}.loc[embeddings.index], or to pair them by place, {role}.to_numpy()"
            raise refusal(role, "has the embeddings' index in another order", fix)


def _shared_key(one: File, other: File) -> list[Key]:
    """For each, the columns that both have and that neither gives to a role, as one key."""
    spare = [
        {
            name.casefold(): name
            for name in file.opened.texts.keys() - {*itertools.chain(*file.taken.values())}
            if is_named(name)
        }
        for file in (one, other)
    ]
    columns: list[list[Key]] = []
    for shared in sorted(spare[0].keys() & spare[1].keys()):
        pair = [
            Key(
                file.name,
                own[shared],
                file.opened.texts[own[shared]](),
                own[shared] in file.opened.dropped,
            )
            for file, own in zip((one, other), spare, strict=True)
        ]
        fractions = any(re.fullmatch(r"-?\d*\.\d+(e.*)?", value) for value in pair[0].values)
        if not (
            fractions
            or all(key.only_counts for key in pair)
            or {*pair[0].values}.isdisjoint(pair[1].values)
        ):
            columns.append(pair)
    return [
        Key(
            keys[0].file,
            " and ".join(key.name for key in keys),
            [*map(" ".join, zip(*(key.values for key in keys), strict=False))],
        )
        for keys in zip(*columns, strict=True)
    ]


def _join(role: str, main: File, file: File, count: int) -> tuple[list[int], Key] | None:
    shared = _shared_key(main, file)
    keys = [key for key in (*file.opened.keys, *shared[1:]) if len(key.values) == count]
    ours = [*main.opened.keys, *shared[:1]]
    if (join := paired_rows(role, ours, keys)) is None and main.opened.unreadable:
        for key in (key for key in keys if not (key.dropped or key.only_counts)):
            cause = f"{key} names its rows, and {some([*main.opened.unreadable])} cannot be read"
            fix = f"save that as strings, or set drop={key.name} if the rows are in one order"
            raise refusal(role, cause, fix)
    return join


def _paired(role: str, values: Array, file: File, main: File | None, notes: list[str]) -> Array:
    """What the file has for this role, in the order of the embeddings."""
    how = "row by row"
    if main and (join := _join(role, main, file, len(np.atleast_1d(values)))):
        rows, key = join
        spare = len(values) - len({*rows})
        how = f"paired by {key.name}" + f", and {spare:,} of its rows have no embedding" * bool(
            spare
        )
        values = values[rows]
    elif any(not (key.dropped or key.only_counts) for key in file.opened.keys):
        how += ": check their order, since the embeddings have no such names to pair them by"
    notes.append(f"The {role} are from {file.name}, {how}.")
    notes += [f"{file.name}: {note}" for note in file.notes] + file.unread()
    return values


def _check_columns(views: File, main: File) -> None:
    """Coordinates are paired by their place, so their names must not say otherwise."""
    columns, coordinates = views.taken["views"], main.taken["embeddings"]
    if views.is_table and columns != coordinates and sorted(columns) == sorted(coordinates):
        cause = f"{views.name} and {main.name} have their columns in different orders"
        raise refusal("views", cause, "order them alike")
