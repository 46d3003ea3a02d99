"""From cells to columns of numbers and of text, with nothing missing."""

import contextlib
import itertools
import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cltheory_core.data.arrays import Array
from cltheory_core.data.readers.labels import NO_MARK, UNLABELLED, USUAL_TARGETS
from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.data.readers.table.numerals import MISSING, is_number, matching, to_numbers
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
INDEX_NAME = re.compile(
    r".*[ _.]ids?|(row|sample|file|image|img)?[ _]?(ids?|idx|index|indices)|row|#|n[or]\.?"
    r"|unnamed: \d+|(file|image|img)[ _]?(name|path)s?",
    re.I,
)


class Table(NamedTuple):
    columns: dict[str, Array]
    """Each is int64, float64 or of `str` objects. Only the target may have NaN or "" for a gap."""
    target: str | None
    categorical: set[str]
    """The columns that the user says are categories."""
    notes: list[str]


def clean(sheet: Sheet, options: ReadingOptions) -> Table:
    """Its rows in order, less any index column. No input is missing or infinite.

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
    gaps = np.zeros(0, bool)
    if target:
        sheet, gaps = _without_gaps(sheet, target, target in categorical, options.unlabelled)
    found = {name: _typed(sheet, name, name in categorical, name == target) for name in names}
    numerals = [name for name, column in found.items() if column is None]
    typed = {name: column for name, column in found.items() if column is not None}
    typed |= to_numbers(sheet, numerals, options.decimal)
    for name in categorical.intersection(numerals):  # Such codes as 1.1 and 1.10 stay apart.
        if len(np.unique(typed[name])) < len(sheet.columns[name].unique()):
            typed[name] = sheet.columns[name].to_numpy(zero_copy_only=False)
    columns = {name: _checked(sheet, name, typed[name]) for name in names}
    if target and gaps.any():
        columns[target] = np.where(
            gaps, "" if columns[target].dtype == object else np.nan, columns[target]
        )
    notes = [f"The column {name} only names the rows, so was left out." for name in index]
    return Table(columns, target, categorical, sheet.notes + notes)


def _without_gaps(
    sheet: Sheet, name: str, categorical: bool, mark: str | None
) -> tuple[Sheet, Array]:
    """The sheet with another row's value in each of this column's gaps, and those gaps."""
    cells = sheet.columns[name]
    if holds_text(cells):
        lower, given = (
            pc.utf8_lower(cells),
            ["", *([] if mark in (None, NO_MARK) else [str(mark).lower()])],
        )
        marks = [*MISSING, *given, *filter(UNLABELLED.fullmatch, lower.unique().to_pylist())]
        absent = pc.is_in(lower, pa.array(marks, lower.type))
        rest = lower.filter(pc.invert(absent))
        is_words = categorical or not (matching(rest).all() or set(rest.unique()) == set(_TRUTH))
        absent = pc.is_in(lower, pa.array(given, lower.type)) if is_words else absent
    else:
        absent = pc.is_null(cells, nan_is_null=True)
    if (gaps := absent.to_numpy(zero_copy_only=False)).all():
        raise refusal("target", f"the column {name} is empty in every row", "fill it in")
    filled = cells.take(np.where(gaps, gaps.argmin(), np.arange(len(gaps))))
    return replace(sheet, columns=sheet.columns | {name: filled}), gaps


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


def _typed(sheet: Sheet, name: str, categorical: bool, is_target: bool) -> Array | None:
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
            if is_target:
                mark = cells[int(row)].as_py()
                fix = f"set unlabelled={mark} for a mark, or categorical={name} for a class"
            elif numbers[1:].all():
                fix = "remove that row if it gives units, or else correct it"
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
    if name.lower() in USUAL_TARGETS:
        fix = f"if it holds the classes, set target={name}; else {fix}"
    return sheet.refuse(name, int(rows.argmax()), cause, fix)


def index_columns(sheet: Sheet, wanted: bool | None, spared: Collection[str]) -> list[str]:
    """`wanted` is the user's word on whether there is one. No `spared` column is taken for it."""
    index = [name for name in _candidates(sheet, wanted) if name not in spared]
    if wanted is None and sheet.lines is not None:
        for name in set(index).intersection(sheet.index):
            _check_names_rows(name, sheet.columns[name])
    return index


def row_names(sheet: Sheet, aside: Collection[str]) -> dict[str, list[str]]:
    """As text, the columns that may name the rows, since most of their values differ.

    They are those of words, and those without fractions among the columns that are set `aside`.
    """
    found = {}
    for name, cells in sheet.columns.items():
        if len(sheet.columns) == 1 or name.lower() in USUAL_TARGETS or not is_plain(cells):
            continue
        if name in aside or (holds_text(cells) and not is_number(cells[0].as_py())):
            text = as_text(cells)
            fits = _are_keys(text.unique()) if name in aside else not matching(text).any()
            if fits and 2 * len(text.unique()) > len(text):
                found[name] = text.to_pylist()
    return found


def as_text(cells: pa.Array) -> pa.Array:
    """Whole numbers are written out in full."""
    with contextlib.suppress(pa.ArrowInvalid):
        cells = cells if holds_text(cells) else cells.cast(pa.int64())
    return cells.cast(pa.large_string()).fill_null("")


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
        if (leading and _counts_rows(cells)) or (INDEX_NAME.fullmatch(name) and _are_keys(cells)):
            index[name] = None
        leading &= name in index
    return index


def _counts_rows(cells: pa.Array) -> bool:
    if not is_plain(cells) or len(cells) < 4:
        return False
    counts = (pa.array(np.arange(len(cells)) + base).cast(cells.type) for base in (0, 1))
    return any(cells.equals(count) for count in counts)


def _are_keys(cells: pa.Array) -> bool:
    """All different, and no fractions."""
    if not is_plain(cells) or len(cells.unique()) < len(cells):
        return False
    return not matching(as_text(cells), r"^-?[0-9]*[.,][0-9]*[1-9]0*$").any()


def is_plain(cells: pa.Array) -> bool:
    return holds_text(cells) or cells.type == pa.float64()
