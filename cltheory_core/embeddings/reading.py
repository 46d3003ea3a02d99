"""From what a user passes, arrays or the names of files, to checked embeddings."""

from __future__ import annotations

from os import PathLike
from typing import Any

from cltheory_core.data.formats import format_of
from cltheory_core.data.reading_options import NO_OPTIONS, ReadingOptions
from cltheory_core.data.refusals import refusal
from cltheory_core.embeddings.files import File, is_file
from cltheory_core.embeddings.given import Given, Task, checked

_DIALECT = {"header", "delimiter", "decimal"}


def read(
    source: Any,
    name: str | None,
    others: dict[str, Any],
    task: Task | None,
    options: ReadingOptions,
) -> tuple[Given, list[str]]:
    """`others` has the views and the labels. Gives notes on what was taken for what, too."""
    main = File(source, options) if isinstance(source, str | PathLike) else None
    if main is None:
        options.allow_only("an array")
        if name is not None:
            raise refusal("embeddings", "chooses within a file, and this is an array", "remove it")
    found, notes = dict[str, Any](), list[str]()
    for role, value in others.items():
        if is_file(value):
            file = File(value, _dialect(value, options))
            own = file.take(role, None)
            found[role] = file.take_rest(role) if own is None else own
            notes += [f"The {role} are from {file.path.name}, row by row.", *file.unread()]
        elif main and (value is None or isinstance(value, str)):
            found[role] = main.take(role, value)
        elif isinstance(value, str):
            raise refusal(role, f"{value!r} names no file", "give a file or an array")
        else:
            found[role] = value
    if main is None:
        return checked(source, found["views"], found["labels"], task), notes
    z = main.take("embeddings", name)
    z = main.take_rest("embeddings") if z is None else z
    given = checked(z, found["views"], found["labels"], task, main.train_rows)
    return given, main.notes + main.unread() + notes


def _dialect(path: str | PathLike[str], options: ReadingOptions) -> ReadingOptions:
    """How the main file is written holds for any other CSV file too."""
    if (dialect := options.model_dump(include=_DIALECT, exclude_none=True)) and (
        not str(path).lower().endswith(".safetensors") and format_of(path) == "csv"
    ):
        return ReadingOptions(**dialect)
    return NO_OPTIONS
