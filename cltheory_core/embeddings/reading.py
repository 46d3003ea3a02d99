"""From what a user passes, arrays or the names of files, to checked embeddings."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import Any

from cltheory_core.data.reading_options import ReadingOptions
from cltheory_core.data.refusals import refusal
from cltheory_core.embeddings.files import File
from cltheory_core.embeddings.given import Given, Task, checked
from cltheory_core.embeddings.opening import open_files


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
