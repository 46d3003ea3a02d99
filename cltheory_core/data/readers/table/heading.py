"""What stands above a CSV file's data: titles, and the names of its columns."""

import itertools
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from cltheory_core.data.readers.table.numerals import is_number, is_text
from cltheory_core.problems import refusal

_SAY_WHICH = "set header=true or header=false, or give the columns names that are not numbers"
_YEAR = re.compile(r"(19|20)\d\d")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def trimmed(self) -> list[str]:
        """Up to its last cell that is not empty."""
        cells = [cell.strip() for cell in self.cells]
        while cells and not cells[-1]:
            cells.pop()
        return cells

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.trimmed if cell]


class Heading(NamedTuple):
    names: list[str]
    """One for each column, and empty for one that has none."""
    start: int
    """The place of the first row of data."""
    notes: list[str]


def find_heading(rows: Sequence[Row], header: bool | None, delimiter: str) -> Heading:
    """`rows` are the file's first. `header` is the user's word on whether there is one."""
    if not rows:
        raise refusal("file", "has no rows of data", "give it a row for each sample")
    body = [row.trimmed for row in rows[len(rows) // 2 :]][::-1]
    width, full = statistics.mode(map(len, body)), statistics.mode(sum(map(bool, r)) for r in body)
    numeric = [at for at in range(width) if 2 * sum(_has_number(r, at) for r in body) > len(body)]
    start = _count_titles(rows, numeric, full)
    notes = [f"Line {row.line} was passed over as a title." for row in rows[:start]]
    first, below = rows[start], [row.trimmed for row in rows[start + 1 :]]
    if not (_is_header(first, below, numeric) if header is None else header):
        titles = [row for row in rows[:start] if not row.filled[0].startswith("#")]
        if header is None and titles and len(titles[-1].filled) > 1:
            raise _too_few_names(titles[-1], width)
        return Heading([""] * width, start, [*notes, "No row was taken for the columns' names."])
    names = first.trimmed
    if names[0].startswith("# ") or (names[0] == "#" and len(names) > width):  # NumPy's.
        names = [*names[0].split(maxsplit=1)[1:], *names[1:]]
    if len(first.cells) < width:
        if len(first.cells) < width - 1 or delimiter == ",":
            raise _too_few_names(first, width)
        names = ["", *names]  # R gives the rows' names no cell in the header.
    if below[1:] and _gives_units(below[0], numeric):
        start += 1
        notes.append(f"Line {rows[start].line} was passed over as the columns' units.")
    return Heading(names + [""] * (width - len(names)), start + 1, notes)


def _gives_units(cells: Sequence[str], numeric: Sequence[int]) -> bool:
    """Above two columns of numbers it has words, and above none a number."""
    above = [cells[at] for at in numeric if at < len(cells)]
    return sum(map(is_text, above)) > 1 and not any(map(is_number, above))


def _has_number(cells: Sequence[str], at: int) -> bool:
    return at < len(cells) and is_number(cells[at])


def _too_few_names(row: Row, width: int) -> Exception:
    cause = f"line {row.line} has {len(row.filled)} names, and the rows below have {width} cells"
    fix = "name every column, and put quotation marks around numbers with decimal commas"
    return refusal("file", cause, fix)


def _count_titles(rows: Sequence[Row], numeric: Sequence[int], full: int) -> int:
    """A title is text that leaves much of its row empty. No row of data may pass for one."""

    def recurs(row: Row) -> bool:
        return any(row.filled[0] in other.filled[:1] for other in rows if other is not row)

    def is_title(row: Row, following: Row) -> bool:
        cells, filled = row.trimmed, row.filled
        if not is_text(filled[0]) or 2 * sum(_has_number(cells, at) for at in numeric) > len(
            numeric
        ):
            return filled[0].startswith("#") and len(filled) != full
        if len(filled) < full - 1 or (len(filled) == 1 < full and cells[0] != ""):
            # Text alone in a column of text may be a sample whose numbers are missing.
            return not recurs(row)
        names_follow = bool(numeric) and all(map(is_text, following.filled))
        names_follow = names_follow and not recurs(following)
        return names_follow and (len(filled) < len(following.filled) or full <= 2)

    pairs = itertools.takewhile(lambda pair: is_title(*pair), itertools.pairwise(rows))
    return sum(1 for _ in pairs)


def _is_header(row: Row, below: Sequence[list[str]], numeric: Sequence[int]) -> bool:
    cells = row.trimmed
    recurs = any(a == b != "" for other in below for a, b in zip(cells, other, strict=False))
    if not numeric:  # Categories recur, and names do not.
        return not recurs
    above = [cells[at] for at in numeric if at < len(cells)]
    numbers = [cell for cell in above if is_number(cell)]
    if not numbers:
        return any(map(is_text, above if recurs else cells))
    counting = numbers in ([str(n + base) for n in range(len(numbers))] for base in (0, 1))
    fractions = any(not c.lstrip("-").isdigit() for r in below for c in r if is_number(c))
    words = [cell for cell in above if is_text(cell)]
    if counting and len(numbers) > 1 and (fractions or words or not cells[0]):
        return True  # pandas numbers the columns that have no names.
    if len(words) > len(numbers):
        return True
    unlike_data = _rises(numbers) and not all(_rises(other) for other in below[:5])
    unlike_data |= _are_codes(numbers, below, numeric)
    if words or unlike_data or (counting and (fractions or len(numbers) > 2)):
        cause = f"line {row.line} may name the columns, or be the first sample"
        raise refusal("file", cause, _SAY_WHICH)
    return False


def _are_codes(numbers: Sequence[str], below: Sequence[list[str]], numeric: Sequence[int]) -> bool:
    """Different whole numbers above fractions, or years."""
    if len(numbers) < 2 or len(set(numbers)) < len(numbers) or not all(map(str.isdecimal, numbers)):
        return False
    cells = [row[at] for row in below for at in numeric if at < len(row)]
    if 10 * sum(cell.lstrip("-").isdecimal() for cell in cells) < len(cells):
        return True
    return all(map(_YEAR.fullmatch, numbers)) and not all(map(_YEAR.fullmatch, cells))


def _rises(cells: Sequence[str]) -> bool:
    """As wavelengths or years do, for longer than chance would have it."""
    digits = [cell.replace(",", ".") for cell in cells]
    values = [float(cell) for cell in digits if cell.replace(".", "", 1).isdecimal()]
    return len(values) >= 6 and all(a < b for a, b in itertools.pairwise(values))
