"""The numbers behind a figure as CSV, one in each row, unrounded."""

import csv
import io
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from cltheory_service.results.labels import as_text
from cltheory_service.scaling.schemas import (
    Comparison,
    ComparisonSeries,
    Interval,
    Scaling,
    Series,
)
from cltheory_service.scaling.wording import AS_TYPED, footnotes

_BEFORE, _AFTER = ("metric", "series", "kind"), ("value", "low", "high", "seeds", "note")


class _Number(NamedTuple):
    kind: str
    at: Mapping[str, Any]
    value: float | None
    ci: Interval | None = None
    seeds: int | None = None
    note: str | None = None


def spreadsheet(answer: Scaling | Comparison) -> str:
    """Text that a spreadsheet would run as a formula has an apostrophe before it."""
    if isinstance(answer, Scaling):
        axes, shown = answer.by, AS_TYPED.named(answer.series, answer.swept)
        found = [(name, n) for name, one in shown for n in _series(answer, one)]
    else:
        axes, pairs = [answer.by], AS_TYPED.named(answer.series, answer.swept)
        found = [(name, n) for name, one in pairs for n in _comparison(answer, one)]
    found = [(name, n) for name, n in found if n.value is not None or n.note]
    found += [("", _Number("note", {}, None, note=note)) for note in footnotes(answer)]
    rows: list[list[object]] = [
        [*_BEFORE, *(f"at.{a}" if a in (*_BEFORE, *_AFTER) else a for a in axes), *_AFTER]
    ]
    for name, n in found:
        numbers = [*map(n.at.get, axes), n.value, *(n.ci or (None, None)), n.seeds]
        rows.append([answer.metric, name, n.kind, *numbers, n.note])
    text = io.StringIO()
    csv.writer(text).writerows(map(as_text, row) for row in rows)
    return text.getvalue()


def _series(answer: Scaling | Comparison, series: Series) -> Iterator[_Number]:
    axes = answer.by if isinstance(answer, Scaling) else [answer.by]
    for point in series.points:
        at, unfitted = point.model_extra or {}, None if point.in_fit else "not fitted"
        yield _Number("mean", at, point.mean, point.ci, point.seeds, unfitted)
        yield _Number("untrained", at, point.control)
        yield _Number("theory", at, point.theory)
        yield _Number("fit", at, series.fitted({a: at[a] for a in axes}) if point.in_fit else None)
        if answer.best_over:
            yield _Number("best tried", at, at.get(answer.best_over.parameter))
    for p in series.predictions:
        yield _Number("prediction", p.at, p.mean, p.ci, note=p.withheld)
    if fit := series.fit:
        yield _Number("prefactor", {}, fit.prefactor)
        for axis, e in fit.exponents.items():
            yield _Number(f"exponent in {axis}", {}, e.value, e.ci)
            expected = series.theory.expected(axis) if series.theory else None
            yield _Number(f"theory's exponent in {axis}", {}, expected)
    if floor := series.floor_fit:
        yield _Number("floor", {}, floor.floor.value, floor.floor.ci)
        yield _Number("prefactor above the floor", {}, floor.prefactor.value, floor.prefactor.ci)
        yield _Number("exponent above the floor", {}, floor.exponent.value, floor.exponent.ci)
    if law := series.optimum:
        yield from (_Number("optimum", p.at, p.value, p.ci, note=p.withheld) for p in law.points)
        yield _Number("optimum's prefactor", {}, law.prefactor)
        for axis, estimate in law.exponents.items():
            yield _Number(f"optimum's exponent in {axis}", {}, estimate.value, estimate.ci)


def _comparison(answer: Comparison, series: ComparisonSeries) -> Iterator[_Number]:
    yield from _series(answer, series.own)
    yield from (n._replace(kind=f"baseline {n.kind}") for n in _series(answer, series.baseline))
    for point in series.points:
        at = point.model_extra or {}
        yield _Number("difference", at, point.difference, point.ci, point.seeds)
        yield _Number("untrained difference", at, point.control)
    estimates = [("exponent difference", series.exponent_difference), ("change", series.change)]
    estimates += [(f"crossing to {'above' if c.rising else 'below'}", c) for c in series.crossings]
    yield from (_Number(kind, {}, e.value, e.ci) for kind, e in estimates if e)
