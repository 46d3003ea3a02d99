"""Scaling answers for the terminal."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from cltheory_service.labels import describe
from cltheory_service.scaling.answers import Scaling, Series

_MAX_SERIES = 12


def print_scaling(console: Console, answers: Sequence[Scaling]) -> None:
    """A table of values, and a table of exponents for the series that have them."""
    values = _table("metric", "series", "trained", "untrained", "theory")
    exponents = _table("metric", "series", "by", "exponent [95%]", "untrained", "theory", "r2")
    notes: dict[str, list[str]] = defaultdict(list)
    for answer in answers:
        names = answer.distinguishing()
        for series in answer.series[:_MAX_SERIES]:
            label = describe(series.fixed, names)
            values.add_row(answer.metric, label, *_spans(series))
            for row in _exponents(series):
                exponents.add_row(answer.metric, label, *row)
            for note in series.notes:
                notes[note].append(f"{answer.metric} {label}".strip())
        if (more := len(answer.series) - _MAX_SERIES) > 0:
            notes[f"{more} more series are not shown: ask /v1/scaling"].append(answer.metric)
    console.print("\nMeans over seeds, from the lowest cell to the highest", style="bold")
    _print_whole(console, values)
    if exponents.rows:
        console.print("\nScaling exponents. Intervals cover seed noise only", style="bold")
        _print_whole(console, exponents)
    for note, subjects in notes.items():
        scope = "every row" if len(subjects) == len(values.rows) else ", ".join(subjects)
        console.print(f"note: {note} ({scope})")


def _table(*headers: str) -> Table:
    return Table(
        *headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )


def _print_whole(console: Console, table: Table) -> None:
    """At its natural width: a number cut short to fit the terminal would be a wrong number."""
    table.width = console.measure(table, options=console.options.update_width(10_000)).maximum
    console.print(table)


def _spans(series: Series) -> Iterator[str]:
    for name in ("mean", "control", "theory"):
        values = [v for point in series.points if (v := getattr(point, name)) is not None]
        ends = (f"{end(values):.3g}" for end in (min, max) if values)
        yield " to ".join(dict.fromkeys(ends))


def _exponents(series: Series) -> Iterator[tuple[str, ...]]:
    if series.fit is None:
        return
    for axis, exponent in series.fit.exponents.items():
        interval = f" [{exponent.ci[0]:+z.3f}, {exponent.ci[1]:+z.3f}]" if exponent.ci else ""
        control = series.control_fit.exponents[axis].value if series.control_fit else None
        theory = series.theory.expected(axis) if series.theory else None
        yield (
            axis,
            f"{exponent.value:+z.3f}{interval}",
            "" if control is None else f"{control:+z.3f}",
            "" if theory is None else f"{theory:+z.3f}",
            "" if series.fit.r2 is None else f"{series.fit.r2:.3f}",
        )
