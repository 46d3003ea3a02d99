"""Answers for the terminal: scaling, relations and verdicts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from rich.text import Text

from cltheory_api.cli.output import print_table, say
from cltheory_core.problems import some
from cltheory_service.claims.overview import overview
from cltheory_service.claims.schemas import Finding, Verdict
from cltheory_service.records import Settling
from cltheory_service.results.labels import Gathered, gather, named, shared
from cltheory_service.scaling.collapse import FIGURES, Collapse
from cltheory_service.scaling.rows import (
    EXPONENT_HEADERS,
    comparison_sentences,
    comparison_table,
    correlation_sentences,
    exponent_rows,
    optimum_sentences,
    optimum_table,
    place_name,
    ranking_table,
    relation_table,
    value_spans,
    with_interval,
)
from cltheory_service.scaling.schemas import (
    Comparison,
    Ranking,
    Relation,
    Scaling,
    ScalingPoint,
    Series,
)
from cltheory_service.tables.content import check_rows

_MAX_SERIES = 12
_ENDINGS = {
    "settled": "All is settled.",
    "over_budget": "The rest would take more than is left of the budget.",
    "stuck": "No further trial would decide the rest.",
    "cancelled": "It was cancelled.",
}
_COLOURS: dict[Finding, str] = {
    "supported": "green",
    "holds_without_training": "blue",
    "contradicted": "red",
    "inconclusive": "yellow",
    "not_applicable": "dim",
}


def print_summary(answers: Sequence[Scaling]) -> None:
    """A table of values, and a table of exponents for the series that have them."""
    values, exponents = [], list[tuple[str, ...]]()
    notes: dict[str, Gathered] = {}
    collapses = {series.collapse for answer in answers for series in answer.series}
    for answer in (answer for answer in answers if answer.series):
        listed = named(answer.series, answer.swept)[:_MAX_SERIES]
        for label, series in listed:
            values.append((answer.metric, label, *value_spans(series)))
            exponents += [(answer.metric, label, *row) for row in exponent_rows(series)]
        notes[answer.metric] = gather((label, series.notes) for label, series in listed)
        if (more := len(answer.series) - _MAX_SERIES) > 0:
            notes[answer.metric][f"{more} more series are not shown: ask /v1/scaling"] = []
    title = "Means over seeds, from the lowest configuration to the highest"
    print_table(("metric", "series", "trained", "untrained", "theory"), values, title)
    if exponents:
        title = "Scaling exponents"
        print_table(("metric", "series", *EXPONENT_HEADERS), exponents, title)
    for note, rows in _with_rows(notes).items():
        _print_note(f"{note} ({'; '.join(rows)})", alarming=note in collapses)


def _with_rows(by_metric: Mapping[str, Gathered]) -> Gathered:
    """Each note once, and the rows that it is about."""
    common = shared([*by_metric.values()])
    rows = {note: names or ["every row"] for note, names in common.items()}
    for metric, notes in by_metric.items():
        for note in (note for note in notes if note not in common):
            rows.setdefault(note, []).append(f"{metric} {', '.join(notes[note])}".strip())
    return rows


def print_scaling(answer: Scaling) -> None:
    """Each series in full."""
    for label, series in named(answer.series, answer.swept):
        rows = [_point_row(point, answer, series) for point in series.points]
        headers = [*rows[0]] if rows else answer.by
        print_table(headers, ([*row.values()] for row in rows), f"{answer.metric} {label}")
        _print_fits(series)
        _print_optimum(series)
        _print_notes(series.notes, series.collapse)
    if best := answer.best_over:
        say(f"\n{best.sentence}")
    _print_notes(answer.notes)


def _point_row(point: ScalingPoint, answer: Scaling, series: Series) -> dict[str, object]:
    row: dict[str, object] = {**(point.model_extra or {})}
    if answer.best_over:
        row["ties with"] = ", ".join(f"{value:g}" for value in point.ties)
    row |= {"mean [95%]": with_interval(point.mean, point.ci), "seeds": point.seeds}
    converged = "" if point.converged is None else f"{point.converged} of {point.seeds}"
    row |= {"converged": converged, "untrained": point.control, "theory": point.theory}
    if not all(one.in_fit for one in series.points):
        row["fitted"] = "yes" if point.in_fit else "no"
    return row


def _print_fits(series: Series) -> None:
    if exponents := exponent_rows(series):
        say()
        print_table(EXPONENT_HEADERS, exponents)
    slopes = defaultdict(list)
    for slope in series.local_slopes:
        held = "".join(f" at {axis}={value:g}" for axis, value in slope.at.items())
        slopes[slope.axis + held].append(f"{slope.value:+z.2f}")
    for line, values in slopes.items():
        say(f"local slopes in {line}: {', '.join(values)}")
    if floor := series.floor_fit:
        estimates = {"floor": floor.floor, "prefactor": floor.prefactor, "exponent": floor.exponent}
        parts = (f"{name} {with_interval(e.value, e.ci)}" for name, e in estimates.items())
        say(f"with a floor: {', '.join(parts)}")
    for p in series.predictions:
        theory = "" if p.theory is None else f", theory {p.theory:.4g}"
        if p.mean is not None:
            say(f"predicted at {place_name(p.at)}: {with_interval(p.mean, p.ci)}{theory}")


def _print_optimum(series: Series) -> None:
    if law := series.optimum:
        say()
        print_table(*optimum_table(law))
        for sentence in optimum_sentences(law):
            say(sentence)
        _print_notes(law.notes)


def print_comparison(answer: Comparison) -> None:
    for label, series in named(answer.series, answer.swept):
        print_table(*comparison_table(answer, series), f"{answer.metric} {label}")
        for sentence in comparison_sentences(answer, series):
            say(sentence)
        _print_notes(series.notes, series.own.collapse or series.baseline.collapse)
    if best := answer.best_over:
        say(f"\n{best.sentence}")
    _print_notes(answer.notes)


def print_settling(settling: Settling, *, dry_run: bool = False) -> None:
    rows = [
        (step.round, step.action, step.trials, f"{step.seconds:,.0f}", some(step.decides, 3))
        for step in settling.steps
    ]
    print_table(("round", "action", "trials", "estimated s", "for"), rows, "Settling")
    for reason in settling.open:
        say(f"open: {reason}")
    if dry_run and settling.state == "running":
        cost = sum(step.seconds for step in settling.steps)
        say(f"Nothing has run. This round would take about {cost:,.0f} s, and decides the next.")
    elif settling.state != "running":
        spent = f"{settling.spent_seconds:,.0f} of {settling.budget_seconds:,.0f} s"
        say(_ENDINGS[settling.state] + ("" if dry_run else f" It spent {spent}."))


def print_relation(answer: Relation) -> None:
    for label, series in named(answer.series, answer.swept):
        title = f"{answer.metric} against {answer.against} {label}"
        print_table(*relation_table(answer, series), title)
        for sentence in correlation_sentences(series):
            say(sentence)
        _print_notes(series.notes, series.collapse)
    _print_notes(answer.notes)


def print_collapses(collapses: Sequence[Collapse]) -> None:
    if collapses:
        say("\nCollapsed. These still count in every mean, fit and verdict", style="bold red")
        rows = (
            (one.name or "all trials", one.layer, f"{one.seeds} of {one.measured}", *one.figures)
            for one in collapses
        )
        print_table(("configuration", "layer", "seeds", *FIGURES), rows)


def print_ranking(ranking: Ranking) -> None:
    title = f"Best configurations, to {ranking.goal} {ranking.metric}"
    print_table(*ranking_table(ranking), title)
    _print_notes(ranking.notes, ranking.collapse)


def print_verdicts(verdicts: Sequence[Verdict]) -> None:
    """Counts for the series that differ only in d or N, and the gravest reasons among them."""
    arms = overview(verdicts)
    subjects = defaultdict(list)
    for arm in arms:
        name, verdict = arm.gravest
        if verdict.verdict in ("contradicted", "inconclusive", "not_applicable"):
            subjects[arm.claim, verdict.reason].append(f"{arm.name} {name}".strip())
    for (claim, reason), (first, *others) in subjects.items():
        more = f" and {len(others)} more" if others else ""
        say(f"{claim} {first}{more}".strip() + f": {reason}")
    rows = []
    for arm in arms:
        of = f"{{}} ({{}} of {len(arm.series)})" if len(arm.counts) > 1 else "{}"
        counts = (Text(of.format(f, n), _COLOURS[f]) for f, n in arm.counts.items())
        rows.append((arm.claim, arm.name, Text(", ").join(counts)))
    print_table(("claim", "series", "verdict"), rows, "Verdicts")
    if late := [*dict.fromkeys(verdict.id for verdict in verdicts if verdict.post_hoc)]:
        say(f"note: stated after the data, so confirm on other seeds: {', '.join(late)}")


def print_checks(verdicts: Sequence[Verdict]) -> None:
    """Every series, with every number."""
    for arm in overview(verdicts):
        for name, verdict in arm.series:
            subject = " ".join(filter(None, (arm.claim, arm.name, name)))
            say(f"\n{subject}: {verdict.verdict}", style=f"bold {_COLOURS[verdict.verdict]}")
            say(verdict.reason)
            if verdict.checks:
                print_table(*check_rows(verdict))
            _print_notes(verdict.notes, verdict.collapse)


def _print_notes(notes: Sequence[str], collapse: str | None = None) -> None:
    for note in notes:
        _print_note(note, alarming=note == collapse)


def _print_note(note: str, *, alarming: bool) -> None:
    if alarming:
        say(f"warning: {note}", style="bold red")
    else:
        say(f"note: {note}")
