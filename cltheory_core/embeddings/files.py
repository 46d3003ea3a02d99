"""Opening a user's files. An array or a column is checked only once it is asked for."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cltheory_core.data.arrays import Array
from cltheory_core.data.readers.formats import format_of
from cltheory_core.data.readers.npz import Found, read_arrays, readable
from cltheory_core.data.readers.options import REPEATABLE, ReadingOptions
from cltheory_core.data.readers.table.read import read_sheet
from cltheory_core.embeddings.given import as_array
from cltheory_core.embeddings.pairing import Key
from cltheory_core.problems import InvalidInput, refusal, some, unreadable

if TYPE_CHECKING:
    from cltheory_core.data.readers.table.sheet import Sheet

_ARRAYS = ("npy", "npz", "safetensors")
_OF_TABLES = ("drop", "categorical", "header", "index", "delimiter", "decimal")


@dataclass(frozen=True)
class Opened:
    path: Path
    names: list[str]
    """Of its arrays, or of its columns but for those that name the rows."""
    fetch: Callable[[Sequence[str], bool], list[Array]]
    """With True they are labels, which may have gaps. Raises `InvalidInput`."""
    keys: list[Key]
    texts: Mapping[str, Callable[[], list[str]]]
    """Every column, or array of one value a row, as text."""
    notes: list[str]
    is_table: bool = False
    categorical: Collection[str] = ()
    matrices: Collection[str] = ()
    unreadable: Collection[str] = ()
    dropped: Collection[str] = ()


def open_files(paths: Mapping[str, Path], options: ReadingOptions) -> dict[str, Opened]:
    """By their roles. An option that concerns none of them is refused."""
    kinds = {role: _kind(path) for role, path in paths.items()}
    tables = {role: path for role, path in paths.items() if kinds[role] not in _ARRAYS}
    options.allow_only(*(("embeddings", *_OF_TABLES) if tables else ("arrays",)), "unlabelled")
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
                files[role] = _arrays(path, kinds[role])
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


def _table(path: Path, sheet: Sheet, options: ReadingOptions) -> Opened:
    from cltheory_core.data.readers.table.cleaning import (
        as_text,
        clean,
        index_columns,
        is_plain,
        row_names,
    )

    def fetch(names: Sequence[str], are_labels: bool) -> list[Array]:
        wanted = {*names}
        only = {
            "drop": tuple(name for name in sheet.columns if name not in wanted),
            "target": names[0] if are_labels else None,
            "index": False,
        }
        with _named_in_refusals(path):
            columns = clean(sheet, options.model_copy(update=only)).columns
        return [columns[name] for name in names]

    def text(name: str) -> list[str]:
        return list(as_text(sheet.columns[name]).to_pylist())

    dropped = {sheet.find("drop", name) for name in options.drop}
    categorical = {sheet.find("categorical", name) for name in options.categorical}
    index = index_columns(sheet, options.index, dropped | categorical)
    found = row_names(sheet, {*index, *dropped})
    keys = [
        Key(path.name, name, values, name in dropped)
        for name, values in found.items()
        if name not in categorical
    ]
    if options.index is not False:
        unique = (key for key in keys if not key.dropped and len({*key.values}) == len(key.values))
        index = list(dict.fromkeys([*index, *(key.name for key in unique)]))
    names = [name for name in sheet.columns if name not in dropped and name not in index]
    notes = [*sheet.notes, *(f"The column {name} only names the rows." for name in index)]
    plain = (name for name, cells in sheet.columns.items() if is_plain(cells))
    texts = {name: functools.partial(text, name) for name in plain}
    return Opened(path, names, fetch, keys, texts, notes, True, categorical, dropped=dropped)


def _arrays(path: Path, kind: str) -> Opened:
    from cltheory_core.data.readers.table.cleaning import INDEX_NAME

    def fetch(names: Sequence[str], _: bool) -> list[Array]:
        with _named_in_refusals(path):
            return [readable(found[name]) for name in names]

    found = _safetensors(path) if kind == "safetensors" else read_arrays(path)
    arrays = {name: one for name, one in found.items() if not isinstance(one, InvalidInput)}
    matrices = [name for name, one in arrays.items() if one.ndim > 1 and one.size > len(one)]
    columns = {n: one.ravel() for n, one in arrays.items() if one.ndim and n not in matrices}
    keys = [
        Key(path.name, name, values)
        for name, one in columns.items()
        if len(arrays) > 1
        and (one.dtype.kind in "US" or (one.dtype.kind in "iu" and INDEX_NAME.fullmatch(name)))
        and 2 * len({*(values := _texts(one))}) > len(one)
        and any(other.shape[:1] == one.shape for n, other in arrays.items() if n != name)
    ]
    names = [name for name in found if name not in {key.name for key in keys}]
    notes = [f"The array {key.name} only names the rows." for key in keys]
    texts = {name: functools.partial(_texts, one) for name, one in columns.items()}
    unread = found.keys() - arrays.keys()
    return Opened(path, names, fetch, keys, texts, notes, matrices=matrices, unreadable=unread)


def _texts(column: Array) -> list[str]:
    return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in column.tolist()]


def _safetensors(path: Path) -> Found:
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
