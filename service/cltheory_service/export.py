"""Results as files."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Literal

import pandas as pd

from cltheory_service.results import Outcome

_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])")


def table(outcomes: Iterable[Outcome], file_format: Literal["csv", "parquet"]) -> bytes:
    """A row for each trial."""
    rows = [outcome.as_row() for outcome in outcomes]
    if file_format == "csv":
        rows = [{name: _as_text(value) for name, value in row.items()} for row in rows]
    names = dict.fromkeys(["trial_id", "sweep_id", "state", "seed", *(n for r in rows for n in r)])
    frame = pd.DataFrame({name: _column([row.get(name) for row in rows]) for name in names})
    content: bytes = (
        frame.to_csv(index=False).encode() if file_format == "csv" else frame.to_parquet()
    )
    return content


def _column(values: list[object]) -> pd.Series:
    """Whole numbers stay whole where some trials lack the value."""
    whole = all(type(value) is int or value is None for value in values)
    return pd.Series(values, dtype="Int64" if whole and None in values else None)


def _as_text(value: object) -> object:
    """A spreadsheet runs what starts like a formula, unless an apostrophe comes first.

    One that is set to split at semicolons or tabs would start a cell after those too.
    """
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value
