"""What a user can say about a table of results."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

MOST_BYTES = 64 << 20
"""Of a table, both as it is saved and unpacked."""
LARGEST = 1e100
"""Much larger numbers would overflow in a fit."""
REPEATABLE = ("parameter", "metric", "label", "ignore")


class TableOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    name: str | None = Field(None, min_length=1, max_length=120, pattern=r"^\P{Cc}+$")
    """Of the sweep. Left out: `imported`, or a bundle's own."""
    notes: str | None = Field(None, max_length=10_000)
    parameter: tuple[str, ...] = ()
    """The columns that were set for a run. Left out: inferred."""
    metric: tuple[str, ...] = ()
    """The columns that a run measured. Left out: inferred."""
    seed: str | None = None
    """The column of repetitions. Left out: `seed`, if there is one."""
    label: tuple[str, ...] = ()
    """Parameters that may have words among their numbers, such as `auto`."""
    ignore: tuple[str, ...] = ()
    """Columns to leave out."""
    delimiter: Literal["comma", "semicolon", "tab", "pipe", "space"] | None = None
    """Between a CSV file's cells."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark of its numbers."""
