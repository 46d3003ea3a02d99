"""Results as files."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import pandas as pd

from cltheory_service.results import Outcome


def table(outcomes: Iterable[Outcome], file_format: Literal["csv", "parquet"]) -> bytes:
    """A row for each trial.

    No cell can be taken for a formula: the only text of a user's is a data set's name, and that
    starts with a letter.
    """
    rows = [outcome.as_row() for outcome in outcomes]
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
