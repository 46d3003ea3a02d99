"""Opening the files of one analysis, each with those of the user's options that concern it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cltheory_core.data.arrays import Array
from cltheory_core.data.formats import format_of
from cltheory_core.data.npz import read_arrays
from cltheory_core.data.reading_options import REPEATABLE, ReadingOptions
from cltheory_core.data.refusals import refusal, some, unreadable
from cltheory_core.data.tables import read_sheet
from cltheory_core.embeddings.files import File
from cltheory_core.embeddings.given import as_array
from cltheory_core.problems import InvalidInput

if TYPE_CHECKING:
    from cltheory_core.data.tabular.sheet import Sheet

_ARRAYS = ("npy", "npz", "safetensors")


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
    from cltheory_core.data.tabular.cleaning import clean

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
