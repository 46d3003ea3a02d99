"""The cells of a CSV file, whatever its encoding and delimiter."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.data.readers.table.heading import Row, find_heading
from cltheory_core.data.readers.table.numerals import is_number
from cltheory_core.data.readers.table.sheet import Sheet, column_names, tidied
from cltheory_core.problems import check_size, refusal
from cltheory_core.text import encoding_of

_DELIMITERS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
_HEAD_ROWS, _HEAD_CHARACTERS, _BLOCK_ROWS = 200, 1 << 18, 2048


def read_sheet(content: bytes, max_bytes: int | None, options: ReadingOptions) -> Sheet:
    with io.TextIOWrapper(io.BytesIO(content), _survey(content, max_bytes)) as file:
        head = file.readlines(_HEAD_CHARACTERS) + list(itertools.islice(file, 10))
        if hint := re.fullmatch(r'"?sep=(.)"?\n', "".join(head[:1])):  # Excel's.
            head[0] = "\n"
        named = _DELIMITERS[options.delimiter] if options.delimiter else hint and hint[1]
        delimiter = named or _delimiter(head, options)
        rows = _rows(itertools.chain(head, file), delimiter)
        first = list(itertools.islice(rows, _HEAD_ROWS))
        heading = find_heading(first, options.header, delimiter)
        cells, lines = _columns(itertools.chain(first[heading.start :], rows), len(heading.names))
    names = column_names(heading.names)
    filled = [pc.any(pc.not_equal(column, "")).as_py() for column in cells]
    empty = [
        n for n, own, full in zip(names, heading.names, filled, strict=True) if own and not full
    ]
    leftmost = filled.index(True)
    names_rows = any(heading.names) and not heading.names[leftmost]
    return Sheet(
        {name: column for name, column, full in zip(names, cells, filled, strict=True) if full},
        lines,
        index=[names[leftmost]] if names_rows else [],
        usual_point=delimiter != ";",
        empty=empty,
        notes=heading.notes + [f"The empty column {name} was left out." for name in empty],
    )


def _survey(content: bytes, max_bytes: int | None) -> str:
    """The encoding of a file whose cells, at 8 bytes each, are within the limit."""
    between = max(content.count(mark) for mark in b",;\t|") or content.count(b" ")
    size = 8 * (between + max(content.count(b"\n"), content.count(b"\r")))
    check_size("unpacks to", size, max_bytes, "use fewer rows or columns")
    return encoding_of(content, "cp1252", "latin_1")


def _rows(lines: Iterable[str], delimiter: str, *, strict: bool = True) -> Iterator[Row]:
    """Those that are not blank."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip(" \t\u00a0\x1a") for cell in cells):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            cause = f"line {line} cannot be split into cells ({error})"
            raise refusal("file", cause, "close its quotation marks") from error


def _delimiter(head: Sequence[str], options: ReadingOptions) -> str:
    """One that leaves numbers whole, and the most rows of one length. Ties go by `_DELIMITERS`.

    csv.Sniffer, CleverCSV and DuckDB each split some ordinary tables wrongly, as at `red fox`.
    """

    def merit(delimiter: str) -> tuple[bool, int] | None:
        rows = list(itertools.islice(_rows(head, delimiter, strict=False), _HEAD_ROWS))
        if not rows or (width := statistics.mode(len(row.cells) for row in rows[::-1])) == 1:
            return None
        regular = [row for row in rows if len(row.cells) == width]
        numbers = statistics.mean(is_number(cell) for row in regular[-20:] for cell in row.filled)
        return None if delimiter == " " and numbers <= 0.5 else (numbers > 0, len(regular))

    merits = {one: found for one in _DELIMITERS.values() if (found := merit(one))}
    if len(merits) > 1:
        merits.pop(" ", None)  # Spaces only pad the cells, or group their digits.
    best = max(merits, key=merits.__getitem__, default=";")
    if best == "," and (example := _lone_comma(head)):
        if options.decimal is None:
            cause = f"{example} may be two whole numbers, or one with a decimal comma"
            fix = "name two columns in a header, or set decimal=point or decimal=comma"
            raise refusal("file", cause, fix)
        return "," if options.decimal == "point" else ";"
    return best


def _lone_comma(head: Sequence[str]) -> str | None:
    """A line such as 1,5, if all are so, and no header says that there are two columns."""
    first, *rest = (line.strip() for line in head if line.strip())
    lines = [first, *rest] if "," in first else rest
    if all(re.fullmatch(r"-?\d+(,\d+)?", line) for line in lines):
        return next((line for line in lines if "," in line), None)
    return None


def _columns(rows: Iterator[Row], width: int) -> tuple[list[pa.Array], list[int]]:
    """A block at a time, since Arrow holds text in a fraction of the memory that Python needs."""
    blocks, lines = [], []
    while block := list(itertools.islice(rows, _BLOCK_ROWS)):
        for line, cells in block:
            if len(cells) < width or "".join(cells[width:]).strip():
                cause = f"line {line} has {len(cells)} cells, and the table has {width} columns"
                fix = "complete or remove it, and put quotation marks around a cell's own commas"
                raise refusal("file", cause, fix)
            lines.append(line)
        columns = itertools.islice(zip(*(row.cells for row in block), strict=False), width)
        blocks.append([pa.array(column, pa.large_string()) for column in columns])
    if not blocks:
        raise refusal("file", "has no rows of data", "give it a row for each sample")
    whole = (pa.concat_arrays(parts) for parts in zip(*blocks, strict=True))
    return [tidied(column) for column in whole], lines
