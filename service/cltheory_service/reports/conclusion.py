"""A sweep's answer in a few plain sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence

from cltheory_service.claims.schemas import Finding, Verdict
from cltheory_service.collecting import grouped
from cltheory_service.results.labels import describe, gather, named
from cltheory_service.results.outcome import Outcome
from cltheory_service.scaling.fit import OF_SIZE
from cltheory_service.scaling.rows import value_spans, with_interval
from cltheory_service.scaling.schemas import Exponent, Ranking, Scaling, Series, Trend
from cltheory_service.scaling.series import HELD_FIXED

_MOST_SERIES, _POOR_FIT = 3, 0.1
_LENGTHS = {
    "steps": "At equal steps, which give a larger N more samples, ",
    "samples": "At equal samples seen, ",
    "neither": "With both steps and samples changing, ",
}
_TRENDS: dict[Trend, str] = {
    "settled": "the slopes have settled",
    "bending": "the slopes are still bending, so neither is the asymptote",
    "unknown": "these points cannot tell whether the slopes have settled",
}
_FINDINGS: dict[Finding, str] = {
    "contradicted": "Contradicted",
    "supported": "Supported",
    "holds_without_training": "True before training too",
    "inconclusive": "Inconclusive",
}


def conclusion(
    outcomes: Sequence[Outcome],
    lead: Scaling | None,
    ranking: Ranking | None,
    verdicts: Sequence[Verdict],
) -> list[str]:
    """Its paragraphs. `lead` is the metric that the spec asks about first."""
    found = [*(_of_scaling(lead) if lead else ()), _of_ranking(ranking), _of_verdicts(verdicts)]
    flags = [outcome.converged for outcome in outcomes if outcome.converged is not None]
    if flags and (all(flags) or not lead):  # Otherwise the series' notes count them.
        found.append(f"{sum(flags)} of {len(flags)} trials have converged.")
    return [paragraph for paragraph in found if paragraph]


def cautions(lead: Scaling) -> list[str]:
    """The notes on its series that the sentences do not already give."""
    shown = named(lead.series, lead.swept)[:_MOST_SERIES]
    said = {OF_SIZE, *HELD_FIXED.values(), *(s.why_no_fit for _, s in shown if not s.points[1:])}
    return [
        note + (f" ({'; '.join(names)})" if names else "")
        for note, names in gather((name, series.notes) for name, series in shown).items()
        if note not in said
    ]


def _of_scaling(answer: Scaling) -> Iterator[str]:
    shown = [(name, one) for name, one in named(answer.series, answer.swept) if one.points]
    for name, series in shown[:_MOST_SERIES]:
        sentences = [(f"With {name}, " if name else "") + _level(answer.metric, series)]
        for axis, exponent in series.fit.exponents.items() if series.fit else ():
            sentences.append(_slope(axis, exponent, series))
        yield " ".join(sentences)
    if (more := len(shown) - _MOST_SERIES) > 0:
        yield f"The report has {more} more series."


def _level(metric: str, series: Series) -> str:
    (trained, untrained, _), points = value_spans(series), series.points
    if len(points) == 1:
        trained = with_interval(points[0].mean, points[0].ci, ".3g")
    sentence = f"{metric} is {trained}"
    if untrained and series.fixed.get("steps") != 0:
        sentence += f" after training, and {untrained} before"
    laws = [(p.mean, p.control, p.theory) for p in points if p.theory and p.control is not None]
    if not (series.theory and series.theory.exponents and len(laws) == len(points)):
        return f"{sentence}."
    after, before = (max(abs((row[i] or 0) / row[2] - 1) for row in laws) for i in (0, 1))
    misses = f"up to {after:.0%} off that after training, and up to {before:.0%} before"
    return f"{sentence}. Its reference is {series.theory.statement}: the means are {misses}."


def _slope(axis: str, exponent: Exponent, series: Series) -> str:
    length = _LENGTHS[series.held_fixed] if axis == "N" and series.held_fixed else ""
    whose = (
        "the exponent of its size" if series.fit and series.fit.prefactor < 0 else "its exponent"
    )
    span = "from {} = {:g} to {:g}".format(axis, *exponent.range)
    form = "+z.3f" if any(0.0005 < abs(end) < 0.005 for end in exponent.ci or ()) else "+z.2f"
    sentence = f"{length}{span} {whose} is {with_interval(exponent.value, exponent.ci, form)}"
    sentence = sentence[0].upper() + sentence[1:]
    if series.theory and (expected := series.theory.expected(axis)) is not None:
        sentence += f", against the reference's {expected:+z.2f}"
    if series.fit and (lack := series.fit.lack_of_fit) and lack.largest_residual > _POOR_FIT:
        return f"No one power law in {axis} fits these points."
    if exponent.ci and exponent.ci[0] <= 0 <= exponent.ci[1]:
        return f"{sentence}, so {axis} has no clear effect."
    last = f"The last slope is {exponent.last_slope.value:+z.2f}" if exponent.last_slope else ""
    return f"{sentence}. {last}, and {_TRENDS[exponent.trend]}." if last else f"{sentence}."


def _of_ranking(ranking: Ranking | None) -> str:
    if not ranking or len(ranking.configurations) < 2:
        return ""
    best, *others = ranking.configurations
    value = with_interval(best.mean, best.ci, ".3g")
    ties = [describe(one.config, one.config) for one in others if one.ties_with_best]
    listed = "; ".join(ties[:3]) + (" and more" if ties[3:] else "")
    rivals = f"Not clearly worse: {listed}." if ties else "The next best are clearly worse."
    rivals = rivals if best.seeds > 1 else "One seed cannot tell whether the others are worse."
    return (
        f"The best {ranking.metric} is {value}, with {describe(best.config, best.config)}. {rivals}"
    )


def _of_verdicts(verdicts: Sequence[Verdict]) -> str:
    judged = [verdict for verdict in verdicts if verdict.checks]
    totals, by_finding = Counter(v.id for v in judged), grouped(judged, lambda v: v.verdict)
    sentences = []
    for finding in (finding for finding in _FINDINGS if finding in by_finding):
        claims = (
            claim + (f" ({count} of {totals[claim]} series)" if count < totals[claim] else "")
            for claim, count in Counter(verdict.id for verdict in by_finding[finding]).items()
        )
        sentences.append(f"{_FINDINGS[finding]}: {', '.join(claims)}.")
    return " ".join(sentences)
