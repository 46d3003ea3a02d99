"""From cells to columns of numbers and of text, with nothing missing."""

import itertools
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cltheory_core.data.arrays import Array
from cltheory_core.data.readers.options import ReadingOptions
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
_INDEX_NAME = re.compile(r"(row|sample)?[ _]?(id|idx|index)|row|#|n[or]\.?|unnamed: \d+", re.I)
_NO_NAME = re.compile(r"column \d+|Unnamed: \d+|__index_level_\d+__")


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
    """Its rows in order, less any index column. No value is missing or infinite.

    Columns without a name are `column 1`, `column 2` and so on. Raises `InvalidInput` with the
    line and column at fault.
    """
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
