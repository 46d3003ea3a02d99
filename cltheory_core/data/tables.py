"""Reading a CSV or Parquet table. pandas and Arrow are slow to import, so come only when used."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from cltheory_core.data.formats import format_of
from cltheory_core.data.reading_options import NO_OPTIONS, ReadingOptions
from cltheory_core.data.refusals import check_size, refusal

if TYPE_CHECKING:
    import pandas as pd

    from cltheory_core.data.tabular.cleaning import Table

_OF_ANY_TABLE = ("target", "task", "drop", "categorical", "index", "decimal")


def read_table(
    path: str | PathLike[str], *, max_bytes: int | None = None, options: ReadingOptions = NO_OPTIONS
) -> pd.DataFrame:
    """Its rows in order, less any index column. Each column is int64, float64 or text.

    No value is missing or infinite. Columns without a name are `column 1`, `column 2` and so on.
    `attrs["notes"]` says what was decided. Raises `InvalidInput` with the line and column at fault.
    """
    import pandas as pd

    table = clean_table(path, max_bytes, options)
    frame = pd.DataFrame(table.columns)
    frame.attrs["notes"] = table.notes
    return frame


def clean_table(path: str | PathLike[str], max_bytes: int | None, options: ReadingOptions) -> Table:
    from cltheory_core.data.tabular import cleaning, delimited, parquet

    check_size("has", Path(path).stat().st_size, max_bytes, "use fewer rows or columns")
    match format_of(path):
        case "parquet":
            options.allow_only("a Parquet table", *_OF_ANY_TABLE)
            return cleaning.clean(parquet.read_sheet(path, max_bytes), options)
        case "csv":
            options.allow_only("a CSV table", *_OF_ANY_TABLE, "header", "delimiter")
            return cleaning.clean(delimited.read_sheet(Path(path), max_bytes, options), options)
        case other:
            raise refusal("file", f"is not a table, but a .{other} file", "use CSV or Parquet")
