"""From cells to columns of numbers and of text, with nothing missing."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cltheory_core.data.arrays import Array
from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.data.readers.table.index import index_columns, keys_of
from cltheory_core.data.readers.table.numerals import MISSING, matching, to_numbers
from cltheory_core.data.readers.table.sheet import Sheet, holds_text
from cltheory_core.problems import refusal

_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|mean|average)( .*|:)?", re.I)
_STATISTIC = re.compile(
    r"std?(\.? ?dev)?|s\.?[de]\.?|sem|standard .*|var(iance)?|median|m(in|ax)(imum)?|count|n|\d+%",
    re.I,
)
_MOST_SUMMARY_ROWS = 12
_TRUTH = pa.array(["false", "true"], pa.large_string())
_ABSENT = pa.array(MISSING, pa.large_string())


class Table(NamedTuple):
    columns: dict[str, Array]
    """Each is int64, float64 or of `str` objects."""
    target: str | None
    categorical: set[str]
    """The columns that the user says are categories."""
    notes: list[str]
    keys: dict[str, pa.Array]
    """As text, the columns that were left out as an index and have a name of their own."""


def clean(sheet: Sheet, options: ReadingOptions) -> Table:
    target = sheet.find("target", options.target) if options.target else None
    categorical = {sheet.find("categorical", name) for name in options.categorical}
    dropped = {sheet.find("drop", name) for name in options.drop}
    if target in dropped:
        raise refusal("drop", f"{target} is the target", "keep it")
    _refuse_summary_row(sheet)
    spared = {*categorical, *dropped, *filter(None, [target])}
    index = index_columns(sheet, options.index, spared)
    if not (names := [name for name in sheet.columns if name not in {*dropped, *index}]):
        raise refusal("file", "has no columns left", "drop fewer")
    found = {name: _typed(sheet, name, name in categorical) for name in names}
    numerals = [name for name, column in found.items() if column is None]
    typed = {name: column for name, column in found.items() if column is not None}
    typed |= to_numbers(sheet, numerals, options.decimal)
    for name in categorical.intersection(numerals):  # Such codes as 1.1 and 1.10 stay apart.
        if len(np.unique(typed[name])) < len(sheet.columns[name].unique()):
            typed[name] = sheet.columns[name].to_numpy(zero_copy_only=False)
    columns = {name: _checked(sheet, name, typed[name]) for name in names}
    notes = [f"The column {name} only names the rows, so was left out." for name in index]
    return Table(columns, target, categorical, sheet.notes + notes, keys_of(sheet, index))


def _refuse_summary_row(sheet: Sheet) -> None:
    """Its word would pass for one more category, or leave with the index."""
    for name, cells in sheet.columns.items():
        for row in range(len(cells) - 1, 0, -1)[: _MOST_SUMMARY_ROWS * holds_text(cells)]:
            word = cells[row].as_py()
            if _SUMMARY.fullmatch(word) and cells.index(word).as_py() == row:
                fix = "remove that row, and any other statistics"
                raise sheet.refuse(name, row, ", so is no sample", fix)
            if not _STATISTIC.fullmatch(word):
                break


def _typed(sheet: Sheet, name: str, categorical: bool) -> Array | None:
    """None for numbers that are still text, whose decimal mark may depend on other columns."""
    cells, column = sheet.columns[name], None
    if cells.type == pa.float64():
        column = cells.to_numpy(zero_copy_only=False)
    elif not holds_text(cells):
        fix = f"turn it into numbers, text or vectors of one length, or set drop={name}"
        raise refusal(name, f"holds values of the type {cells.type}", fix)
    elif not (numbers := matching(cells)).all():
        lower, mixed = pc.utf8_lower(cells), numbers.any() and not categorical
        truths = not categorical and set(_TRUTH) <= set(lower.unique()) <= {*_TRUTH, *_ABSENT}
        absent = _ABSENT if mixed or truths else pa.array([""], pa.large_string())
        if (missing := pc.is_in(lower, absent).to_numpy(zero_copy_only=False)).any():
            raise _missing(sheet, name, missing)
        if mixed:
            few = 2 * numbers.sum() < len(numbers)
            row, among = (numbers.argmax(), "text") if few else (numbers.argmin(), "numbers")
            fix = f"correct or remove that row, or set drop={name} or categorical={name}"
            raise sheet.refuse(name, int(row), f", among {among}", fix)
        truth = pc.index_in(lower, _TRUTH)
        plain = cells if truth.null_count or categorical else truth.cast(pa.float64())
        column = plain.to_numpy(zero_copy_only=False)
    return column


def _checked(sheet: Sheet, name: str, column: Array) -> Array:
    if column.dtype.kind != "f":
        return column
    if np.isnan(column).any():
        raise _missing(sheet, name, np.isnan(column))
    if (huge := np.abs(column) > np.finfo(np.float32).max).any():
        raise sheet.refuse(name, int(huge.argmax()), ", too big for float32", "remove or scale it")
    whole = not (column % 1).any() and np.abs(column).max() < 1 << 53
    return column.astype(np.int64) if whole else column + 0.0  # -0.0 would change the digest.


def _missing(sheet: Sheet, name: str, rows: Array) -> Exception:
    cause = f", and so lacks a value ({rows.sum():,} of {len(rows):,} rows do)"
    fix = f"fill in or remove those rows, or set drop={name}"
    return sheet.refuse(name, int(rows.argmax()), cause, fix)
