"""What commands print: tables for people, and JSON for scripts."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from cltheory_service.results.labels import printable

Answer = TypeVar("Answer")

# Without markup, whatever users typed is shown as they typed it.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def emit(answer: Answer, as_json: bool, for_people: Callable[[Answer], None]) -> None:
    if as_json:
        print(json.dumps(to_jsonable_python(answer), indent=1))
    else:
        for_people(answer)


def say(text: str = "", style: str | None = None) -> None:
    console.print(printable(text), style=style)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]], title: str = "") -> None:
    """At its natural width: a number cut short to fit the terminal would be a wrong number."""
    table = Table(
        *headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else printable(_cell(cell)) for cell in row))
    if title:
        say(f"\n{title}", style="bold")
    if not table.rows:
        say("none", style="dim")
        return
    table.width = console.measure(table, options=console.options.update_width(100_000)).maximum
    console.print(table)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:z.4g}"
    return "" if value is None else str(value)
