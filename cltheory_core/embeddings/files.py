"""Finding the embeddings, second views and labels in a user's files. A doubt is refused."""

from __future__ import annotations

import contextlib
import fnmatch
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from cltheory_core.data.arrays import Array
from cltheory_core.data.formats import format_of
from cltheory_core.data.npz import read_arrays
from cltheory_core.data.reading_options import ReadingOptions
from cltheory_core.data.refusals import refusal, some, unreadable
from cltheory_core.data.tables import read_table
from cltheory_core.embeddings.given import as_array
from cltheory_core.problems import InvalidInput, suggest

_USUAL_ARRAYS = {
    "embeddings": ("x", "z", "embeddings", "embedding", "features"),
    "views": ("views", "x2", "z2"),
    "labels": ("y", "labels", "label", "targets", "target"),
}
_USUAL_COLUMNS = {"labels": ("labels", "label", "class", "target")}


class File:
    """A file's arrays or columns. Each is taken for at most one role."""

    def __init__(self, path: str | PathLike[str], options: ReadingOptions) -> None:
        self.path, self.notes = Path(path), list[str]()
        self.train_rows: int | None = None
        """Set once `x_train` and `x_test` have been taken as the embeddings."""
        with self._named_in_refusals():
            self.is_table, self._left = self._read(options)

    def take(self, role: str, name: str | None) -> Array | None:
        """What has this name, or with no name what has a usual one. `e*` names many columns."""
        if name is not None:
            if not (found := self._matching(name)):
                neither = "names no file, and " if role != "embeddings" else ""
                cause = f"{name!r} {neither}is not in {self.path.name}"
                raise refusal(role, cause, suggest(name, [*self._left][:50]))
            return self._taken(role, found)
        if role != "views" and (split := self._split(role)) is not None:
            return split
        usual = (_USUAL_COLUMNS if self.is_table else _USUAL_ARRAYS).get(role, ())
        if len(found := [one for one in self._left if one.lower() in usual]) > 1:
            raise refusal(role, f"could be {' or '.join(found)}", f"set {role} to one of them")
        return self._taken(role, found) if found else None

    def take_rest(self, role: str) -> Array:
        """The one array that is left, or all the columns if they look like coordinates."""
        names = [n for n, a in self._left.items() if self.is_table or a.ndim > 1] or [*self._left]
        if not names:
            raise refusal(role, f"{self.path.name} has nothing left for them", "add them to it")
        if len(names) > 1 and (role == "labels" or not self.is_table):
            fix = f"set {role} to one" if role == "embeddings" else "save that one alone"
            raise refusal(role, f"could be any of {some(names)} in {self.path.name}", fix)
        if role != "labels" and self.is_table and (odd := self._odd_columns()):
            cause = f"{some(odd)} in {self.path.name} may not be among the coordinates"
            fix = "give it as labels or views, drop it, or set embeddings to the columns ('*': all)"
            raise refusal(role, cause, fix)
        return self._taken(role, names)

    def unread(self) -> list[str]:
        return [f"Not read from {self.path.name}: {some([*self._left])}."] if self._left else []

    def _read(self, options: ReadingOptions) -> tuple[bool, dict[str, Array]]:
        if self.path.suffix.lower() == ".safetensors":
            from safetensors.torch import load_file

            with unreadable("file", "is not a whole .safetensors file", "save it again"):
                tensors = load_file(self.path)
            options.allow_only("a .safetensors file")
            return False, {name.lower(): as_array(name, one) for name, one in tensors.items()}
        if (kind := format_of(self.path)) in ("npy", "npz"):
            options.allow_only(f"an .{kind} file")
            return False, read_arrays(self.path)
        frame = read_table(self.path, options=options)
        self.notes += frame.attrs["notes"]
        return True, {name: column.to_numpy() for name, column in frame.items()}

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
        stems = {name: re.sub(r"\d+", "", name) for name in kinds}
        ((commonest, count),) = Counter(stems.values()).most_common(1)
        return [name for name, stem in stems.items() if count > 1 and stem != commonest]

    def _taken(self, role: str, names: Sequence[str]) -> Array:
        arrays = [self._left.pop(name) for name in names]
        if not self.is_table:
            self.notes += [f"The {role} are the array {names[0]}."] * (self.path.suffix != ".npy")
            return arrays[0]
        text = [name for name, one in zip(names, arrays, strict=True) if one.dtype == object]
        if text and role != "labels":
            raise refusal(role, f"the column {text[0]} holds text", "give it as labels, or drop it")
        span = f"{len(names):,} columns, from {names[0]} to {names[-1]}"
        self.notes.append(f"The {role} are {span if names[1:] else f'the column {names[0]}'}.")
        return np.stack(arrays, axis=1)

    @contextlib.contextmanager
    def _named_in_refusals(self) -> Iterator[None]:
        try:
            yield
        except InvalidInput as error:
            name = self.path.name
            problems = (
                replace(p, field=name if p.field == "file" else f"{name}, {p.field}")
                for p in error.problems
            )
            raise InvalidInput(*problems) from None


def is_file(value: Any) -> bool:
    """Text that names no file names an array or a column."""
    return isinstance(value, PathLike) or (isinstance(value, str) and Path(value).is_file())
