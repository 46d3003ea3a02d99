"""A CSV or Parquet file of results as a frame. It needs neither SQL nor torch."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cltheory_core.data.readers.formats import format_of
from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.data.readers.table.numerals import MISSING, Mark, matching, to_numbers
from cltheory_core.data.readers.table.read import read_sheet
from cltheory_core.data.readers.table.sheet import Sheet, holds_text
from cltheory_core.problems import InvalidInput
from cltheory_service.imports.options import MOST_BYTES

_TOTAL = r"(?i)^(grand )?totals?:?$"


@dataclass(frozen=True)
class Results:
    frame: pd.DataFrame
    """A gap is NaN or None."""
    strays: dict[str, InvalidInput]
    """For each column of numbers that has a word among them, the refusal that names the cell.
    The frame holds such a column as text."""
    notes: list[str]

    def check_numbers(self, names: Collection[str]) -> None:
        """Raises `InvalidInput` if any of these columns has a stray word."""
        if problems := [
            p for n, stray in self.strays.items() if n in names for p in stray.problems
        ]:
            raise InvalidInput(*problems)


def read_results(path: Path, delimiter: str | None = None, decimal: str | None = None) -> Results:
    """Raises `InvalidInput`."""
    header = True if format_of(path) == "csv" else None
    options = ReadingOptions.parse({"header": header, "delimiter": delimiter, "decimal": decimal})
    sheet = read_sheet(path, MOST_BYTES, options)
    texts = {name: cells for name, cells in sheet.columns.items() if holds_text(cells)}
    for name, cells in texts.items():
        if (totals := matching(cells, _TOTAL))[-1] and totals.sum() == 1:
            raise sheet.refuse(name, len(cells) - 1, ", so it is no run", "remove that row")
    gaps, strays = {}, {}
    for name, cells in texts.items():
        numbers = matching(cells)
        gap = pc.is_in(pc.utf8_lower(cells), pa.array(MISSING)).to_numpy(zero_copy_only=False)
        if not (words := ~(numbers | gap)).any():
            gaps[name] = gap
        elif numbers.sum() >= words.sum():
            fix = "correct it, or leave the cell empty"
            strays[name] = sheet.refuse(name, int(words.argmax()), ", which is no number", fix)
    numeric = _numbers(sheet, gaps, options.decimal)
    columns = {n: numeric[n] if n in numeric else _plain(c) for n, c in sheet.columns.items()}
    return Results(pd.DataFrame(columns), strays, sheet.notes)


def _numbers(sheet: Sheet, gaps: dict[str, np.ndarray], mark: Mark | None) -> dict[str, np.ndarray]:
    zero = pa.scalar("0", pa.large_string())
    filled = {name: pc.if_else(gap, zero, sheet.columns[name]) for name, gap in gaps.items()}
    found = to_numbers(replace(sheet, columns=filled), filled, mark)
    return {name: np.where(gaps[name], np.nan, values) for name, values in found.items()}


def _plain(cells: pa.Array) -> pd.Series:
    """Numbers, or else text. A column that has no spelling as text is empty."""
    if cells.type == pa.float64():
        return pd.Series(cells.to_numpy(zero_copy_only=False))
    with contextlib.suppress(pa.ArrowException):
        return pd.Series(
            [text or None for text in cells.cast("large_string").to_pylist()], dtype="O"
        )
    return pd.Series([None] * len(cells), dtype="O")
