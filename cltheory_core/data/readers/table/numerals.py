"""Numbers as people and spreadsheets write them."""

import contextlib
import re
from collections.abc import Collection
from typing import Literal, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from cltheory_core.data.readers.labels import UNKNOWN
from cltheory_core.data.readers.table.sheet import Sheet
from cltheory_core.data.splitting import Array

Mark: TypeAlias = Literal["point", "comma"]

MISSING = ["", *UNKNOWN, "none", "-", "-nan", "inf", "+inf", "-inf", "infinity", "-infinity"]
"""In lower case. Among text, all but the first may be categories."""
_MINUS, _GAPS = "\u2212", " '\u2019\u00a0\u202f\u2009"
_THOUSANDS: dict[Mark, str] = {"point": f"[,{_GAPS}]", "comma": f"[.{_GAPS}]"}
_PATTERNS: dict[Mark, str] = {
    mark: rf"^[-+{_MINUS}]?(([0-9]+|[1-9][0-9]{{0,2}}({gap}[0-9]{{3}})+)({own}[0-9]*)?|{own}[0-9]+)"
    r"([eE][-+]?[0-9]+)?$"
    for (mark, gap), own in zip(_THOUSANDS.items(), (r"\.", ","), strict=True)
}
_EITHER = re.compile("|".join(_PATTERNS.values()))


def is_number(cell: str) -> bool:
    return _EITHER.match(cell) is not None


def is_text(cell: str) -> bool:
    return not is_number(cell) and cell.lower() not in MISSING


def matching(cells: pa.Array, pattern: str = _EITHER.pattern) -> Array:
    """By default, those that are numbers."""
    found: Array = pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)
    return found


def to_numbers(sheet: Sheet, names: Collection[str], given: Mark | None) -> dict[str, Array]:
    """Of columns of text in which every cell is a number.

    One in which 1,234 could be read both ways follows the columns that leave no doubt.
    """
    marks = {name: _possible_marks(sheet, name, given) for name in names}
    sure = {own[0] for own in marks.values() if len(own) == 1}
    numbers = {}
    for name, own in marks.items():
        cells, mark = sheet.columns[name], own[0]
        if len(own) > 1 and (marked := matching(cells, "[.,]")).any():
            if len(sure) == 1:
                (mark,) = sure
            elif not sheet.usual_point or matching(cells, ",").any():
                cause, fix = ", a fraction or a thousand", "set decimal=point or decimal=comma"
                raise sheet.refuse(name, int(marked.argmax()), cause, fix)
        numbers[name] = _parse(cells, mark)
    return numbers


def _possible_marks(sheet: Sheet, name: str, given: Mark | None) -> list[Mark]:
    fits = {mark: matching(sheet.columns[name], _PATTERNS[mark]) for mark in _PATTERNS}
    if possible := [mark for mark in fits if fits[mark].all() and given in (None, mark)]:
        return possible
    mark = given or max(fits, key=lambda mark: int(fits[mark].sum()))
    cause = f", among numbers with a decimal {mark}"
    raise sheet.refuse(name, int(fits[mark].argmin()), cause, "write them all alike")


def _parse(cells: pa.Array, mark: Mark) -> Array:
    numbers: Array
    if mark == "point":
        with contextlib.suppress(pa.ArrowInvalid):  # Most files need no rewriting.
            numbers = cells.cast(pa.float64()).to_numpy()
            return numbers
    plain = pc.replace_substring_regex(cells, _THOUSANDS[mark], "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), _MINUS, "-")
    numbers = plain.cast(pa.float64()).to_numpy()
    return numbers
