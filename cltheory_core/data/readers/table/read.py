"""Reading a CSV or Parquet table. Arrow is slow to import, so comes only when used."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from cltheory_core.data.readers.formats import format_of
from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.problems import check_size, refusal

if TYPE_CHECKING:
    from cltheory_core.data.readers.table.sheet import Sheet

_OF_ANY_TABLE = (
    "target",
    "task",
    "drop",
    "categorical",
    "index",
    "decimal",
    "unlabelled",
    "image_shape",
    "held_out",
)


def read_sheet(path: str | PathLike[str], max_bytes: int | None, options: ReadingOptions) -> Sheet:
    from cltheory_core.data.readers.table import delimited, parquet

    check_size("has", Path(path).stat().st_size, max_bytes, "use fewer rows or columns")
    match format_of(path):
        case "parquet":
            options.allow_only("a Parquet table", *_OF_ANY_TABLE, "image_size")
            return parquet.read_sheet(path, max_bytes)
        case "csv":
            options.allow_only("a CSV table", *_OF_ANY_TABLE, "header", "delimiter")
            return delimited.read_sheet(Path(path).read_bytes(), max_bytes, options)
        case other:
            raise refusal("file", f"is not a table, but a .{other} file", "use CSV or Parquet")
