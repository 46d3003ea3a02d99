"""Finding the embeddings, second views and labels in a user's files. A doubt is refused."""

from __future__ import annotations

import fnmatch
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cltheory_core.data.arrays import Array
from cltheory_core.data.refusals import refusal, some
from cltheory_core.problems import suggest

if TYPE_CHECKING:
    from cltheory_core.data.tabular.cleaning import Table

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
