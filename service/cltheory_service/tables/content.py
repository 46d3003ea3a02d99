"""The tables that an answer comes to, as plain text. LaTeX and notebooks both show these."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from cltheory_service.claims.schemas import Verdict
from cltheory_service.results.labels import describe
from cltheory_service.scaling import rows
from cltheory_service.scaling.rows import figure, with_interval
from cltheory_service.scaling.schemas import (
    Comparison,
    Interval,
    Ranking,
    Relation,
    Scaling,
    Series,
)
from cltheory_service.scaling.wording import AS_TYPED, Wording

Block: TypeAlias = tuple[str, Sequence[Sequence[str]]]
"""A series' name and its rows."""


@dataclass
class Table:
    """Blocks without rows and columns without cells are dropped."""

    caption: str
    headers: Sequence[str]
    blocks: Sequence[Block]
    findings: Mapping[str, str] = field(default_factory=dict)
    """By a block's name, sentences on what its numbers come to."""

    def __post_init__(self) -> None:
        every = [row for _, block in self.blocks for row in block]
        used = [i for i in range(len(self.headers)) if any(row[i] for row in every)]
        self.headers = [self.headers[i] for i in used]
        self.blocks = [(n, [[row[i] for i in used] for row in b]) for n, b in self.blocks if b]


def tables(answer: Scaling | Comparison | Relation | Ranking, words: Wording) -> list[Table]:
    if isinstance(answer, Scaling):
        found = [*_scaling(answer, words)]
    elif isinstance(answer, Comparison):
        found = [_comparison(answer, words)]
    elif isinstance(answer, Relation):
        found = [_relation(answer)]
    else:
        headers, ranked = rows.ranking_table(answer)
        caption = f"The best configurations, to {answer.goal} {answer.metric}."
        found = [Table(caption, headers, [("", ranked)])]
    return [table for table in found if table.blocks]


def _scaling(answer: Scaling, words: Wording) -> Iterator[Table]:
    shown, metric = words.named(answer.series, answer.swept), words.name(answer.metric)
    axes, best = [*map(words.name, answer.by)], answer.best_over
    form = _form(point.ci for one in answer.series for point in one.points)
    chosen = [f"best {words.name(best.parameter)} tried" if best else "", "ties with"]
    headers = [*axes, *chosen, "mean [95%]", "seeds", "untrained", "theory", ""]
    blocks = [(name, [*_point_rows(answer, one, form)]) for name, one in shown]
    caption = f"Mean {metric} over seeds, by {' and '.join(axes)}, with 95% intervals."
    caption += _held(answer, words)
    yield Table(caption, headers, blocks)

    exponents = [(name, rows.exponent_rows(one, words)) for name, one in shown]
    headers = [*map(words.value, rows.EXPONENT_HEADERS)]
    yield Table(f"The exponents of {metric}, fitted in logarithms.", headers, exponents)

    floors: list[Block] = [
        (name, [[with_interval(e.value, e.ci, "z.3g") for e in (f.floor, f.prefactor, f.exponent)]])
        for name, one in shown
        if (f := one.floor_fit)
    ]
    caption = f"The fit of {metric} as a floor plus a power of {axes[0]}, with 95% intervals."
    yield Table(caption, ["floor", "prefactor", "exponent"], floors)

    if laws := [(name, one.optimum) for name, one in shown if one.optimum]:
        yield Table(
            f"The best {words.name(laws[0][1].parameter)}, estimated between the values tried"
            + (f" from {words.name(best.criterion)}." if best else "."),
            rows.optimum_table(laws[0][1], words)[0],
            [(name, rows.optimum_table(law, words)[1]) for name, law in laws],
            _findings((name, rows.optimum_sentences(law, words)) for name, law in laws),
        )


def _held(answer: Scaling | Comparison, words: Wording) -> str:
    """What the specs sweep and a filter has fixed, which no series' name would say."""
    settings = [one.fixed for one in answer.series]
    between = answer.between if isinstance(answer, Comparison) else None
    names = [
        n for n in answer.swept if n != between and len({repr(s.get(n)) for s in settings}) == 1
    ]
    held = words.setting(settings[0], names) if settings else ""
    return f" All have {held}." if held else ""


def _point_rows(answer: Scaling, series: Series, form: str) -> Iterator[list[str]]:
    def shown(value: float | None) -> str:
        return "" if value is None else format(value, form)

    for point in series.points:
        best = (point.model_extra or {}).get(answer.best_over.parameter if answer.best_over else "")
        yield [
            *(figure(point.at(axis)) for axis in answer.by),
            *(figure(best), ", ".join(map(figure, point.ties))),
            *(with_interval(point.mean, point.ci, form), str(point.seeds)),
            *(shown(point.control), shown(point.theory), "" if point.in_fit else "not fitted"),
        ]
    for p in series.predictions:
        mean = "withheld" if p.mean is None else with_interval(p.mean, p.ci, form)
        yield [*map(figure, p.at.values()), "", "", mean, "", "", shown(p.theory), "predicted"]


def _comparison(answer: Comparison, words: Wording) -> Table:
    shown = words.named(answer.series, answer.swept)
    form = _form(point.ci for one in answer.series for point in one.points)
    each = [(name, *rows.comparison_table(answer, one, words, form)) for name, one in shown]
    columns = zip(*(headers for _, headers, _ in each), strict=True)
    return Table(
        f"Mean {words.name(answer.metric)} by {words.name(answer.by)}, against "
        f"{words.baseline(answer)}. Differences are paired by seed, with 95% intervals."
        + _held(answer, words),
        [column[0] if len({*column}) == 1 else "mean" for column in columns],
        [(name, block) for name, _, block in each],
        _findings((name, rows.comparison_sentences(answer, one, words)) for name, one in shown),
    )


def _relation(answer: Relation) -> Table:
    shown = AS_TYPED.named(answer.series, answer.swept)
    each = [(name, *rows.relation_table(answer, one)) for name, one in shown]
    return Table(
        f"{answer.metric} against {answer.against}.",
        each[0][1] if each else [],
        [(name, block) for name, _, block in each],
        _findings((name, rows.correlation_sentences(one)) for name, one in shown),
    )


def verdict_table(verdicts: Sequence[Verdict]) -> Table:
    swept = {name for verdict in verdicts for name in verdict.swept}
    cells = [
        (
            *(one.id, name, one.verdict.replace("_", " "), one.reason),
            "; ".join(["stated after the data"] * one.post_hoc + one.notes),
        )
        for name, one in AS_TYPED.named(verdicts, swept)
    ]
    return Table("", ("claim", "series", "verdict", "reason", "notes"), [("", cells)])


def check_rows(verdict: Verdict) -> tuple[Sequence[str], Sequence[Sequence[str | float]]]:
    """With their headers."""
    cells = [
        (
            *(c.quantity, describe(c.at, c.at), c.value, c.expected),
            *(with_interval(c.deviation, c.ci, "+z.3g"), c.allowed, c.untrained),
            c.status + ("" if c.decisive else " (not counted)"),
        )
        for c in verdict.checks
    ]
    deviation = f"deviation [{verdict.percent}]"
    headers = ("quantity", "at", "measured", "expected", deviation, "allowed", "untrained")
    return (*headers, "check"), cells


def check_table(verdict: Verdict) -> Table:
    headers, found = check_rows(verdict)
    cells = [[cell if isinstance(cell, str) else figure(cell) for cell in row] for row in found]
    return Table(verdict.statement, headers, [("", cells)])


def _findings(named: Iterable[tuple[str, Sequence[str]]]) -> dict[str, str]:
    return {name: f"{name}: " * bool(name) + " ".join(found) for name, found in named if found}


def _form(intervals: Iterable[Interval | None]) -> str:
    """One number of decimals for a column, which gives its narrowest interval two digits."""
    width = min((ci[1] - ci[0] if ci else 0 for ci in intervals), default=0)
    return f"z.{max(1 - math.floor(math.log10(width)), 0)}f" if 1e-5 < width < 1e5 else "z.4g"
