"""The columns of a table that only name its rows."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa

from cltheory_core.data.readers.table.numerals import matching
from cltheory_core.data.readers.table.sheet import Sheet, holds_text
from cltheory_core.problems import refusal

_INDEX_NAME = re.compile(r"(row|sample)?[ _]?(id|idx|index)|row|#|n[or]\.?|unnamed: \d+", re.I)
_NO_NAME = re.compile(r"column \d+|Unnamed: \d+|__index_level_\d+__")


def index_columns(sheet: Sheet, wanted: bool | None, spared: Collection[str]) -> list[str]:
    """`wanted` is the user's word on whether there is one. No `spared` column is taken for it."""
    index = [name for name in _candidates(sheet, wanted) if name not in spared]
    if wanted is None and sheet.lines is not None:
        for name in set(index).intersection(sheet.index):
            _check_names_rows(name, sheet.columns[name])
    return index


def keys_of(sheet: Sheet, index: Iterable[str]) -> dict[str, pa.Array]:
    """As text, those with a name of their own. One of a type that has no text is empty."""
    named = {name: sheet.columns[name] for name in index if not _NO_NAME.fullmatch(name)}
    return {
        name: (cells if _is_plain(cells) else pa.nulls(0)).cast(pa.large_string())
        for name, cells in named.items()
    }


def _check_names_rows(name: str, cells: pa.Array) -> None:
    """The first column may lack a name only because the header has lost one."""
    if _are_keys(cells):
        return
    counts = [int(cell) for cell in cells.to_pylist() if cell.isdecimal()]
    steps = sum(after == before + 1 for before, after in itertools.pairwise(counts))
    if 4 * steps < 3 * len(cells):  # Joined frames count their rows anew.
        cause = "has no name, as an index would, but holds fractions or repeats its values"
        raise refusal(name, cause, "name every column, or set index=true to leave it out")


def _candidates(sheet: Sheet, wanted: bool | None) -> Collection[str]:
    if wanted is False or len(sheet.columns) == 1:
        return []
    index, leading = dict.fromkeys(sheet.index or list(sheet.columns)[: bool(wanted)]), True
    for name, cells in sheet.columns.items():
        if (leading and _counts_rows(cells)) or (_INDEX_NAME.fullmatch(name) and _are_keys(cells)):
            index[name] = None
        leading &= name in index
    return index


def _counts_rows(cells: pa.Array) -> bool:
    if not _is_plain(cells) or len(cells) < 4:
        return False
    counts = (pa.array(np.arange(len(cells)) + base).cast(cells.type) for base in (0, 1))
    return any(cells.equals(count) for count in counts)


def _are_keys(cells: pa.Array) -> bool:
    """All different, and no fractions."""
    if not _is_plain(cells) or len(cells.unique()) < len(cells):
        return False
    return not matching(cells.cast(pa.large_string()), r"^-?[0-9]*[.,][0-9]*[1-9]0*$").any()


def _is_plain(cells: pa.Array) -> bool:
    return holds_text(cells) or cells.type == pa.float64()
