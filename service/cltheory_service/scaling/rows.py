"""A series or a ranking as the cells of a table, for a terminal or a page."""

from collections.abc import Mapping, Sequence

from cltheory_service.results.labels import describe, spelt
from cltheory_service.scaling.schemas import (
    Comparison,
    ComparisonSeries,
    Interval,
    OptimumLaw,
    Ranking,
    Relation,
    RelationSeries,
    Series,
    Trend,
)
from cltheory_service.scaling.wording import AS_TYPED, Wording

EXPONENT_HEADERS = ("by", "exponent [95%]", "last slope", "untrained", "theory", "r2")
TRENDS: dict[Trend, str] = {
    "settled": "settled",
    "bending": "still bending",
    "unknown": "trend unknown",
}


def figure(value: float | None) -> str:
    """To four digits, but a count in full."""
    if value is None:
        return ""
    return f"{value:z.0f}" if value % 1 == 0 and abs(value) < 1e9 else f"{value:z.4g}"


def with_interval(value: float, ci: Interval | None, form: str = "z.4g") -> str:
    """An end that only rounds to 0 keeps its sign, which says whether the interval excludes 0."""
    ends = (format(end, form.replace("z", "") if end < -1e-9 else form) for end in ci or ())
    return f"{value:{form}}" + (f" [{', '.join(ends)}]" if ci else "")


def value_spans(series: Series) -> list[str]:
    """Trained, untrained and theory, each from its lowest cell to its highest."""
    spans = []
    for name in ("mean", "control", "theory"):
        values = [v for point in series.points if (v := getattr(point, name)) is not None]
        ends = (f"{end(values):.3g}" for end in (min, max) if values)
        spans.append(" to ".join(dict.fromkeys(ends)))
    return spans


def plotted_sign(series: Sequence[Series]) -> int:
    """Where the sizes of negative means are fitted, a figure shows all with the other sign."""
    negative = all(point.mean < 0 for one in series for point in one.points)
    return -1 if negative and any(one.fit for one in series) else 1


def place_name(at: Mapping[str, float]) -> str:
    return " ".join(f"{axis}={value:g}" for axis, value in at.items())


def exponent_rows(series: Series, words: Wording = AS_TYPED) -> list[tuple[str, ...]]:
    """For each axis, the cells under `EXPONENT_HEADERS`."""
    if series.fit is None:
        return []
    rows: list[tuple[str, ...]] = []
    for axis, exponent in series.fit.exponents.items():
        control = series.control_fit.exponents[axis].value if series.control_fit else None
        theory = series.theory.expected(axis) if series.theory else None
        others = ("" if value is None else f"{value:+z.3f}" for value in (control, theory))
        last = f"{exponent.last_slope.value:+z.2f}, " if exponent.last_slope else ""
        rows.append(
            (
                "{} {:g} to {:g}".format(words.name(axis), *exponent.range),
                with_interval(exponent.value, exponent.ci, "+z.3f"),
                last + TRENDS[exponent.trend],
                *others,
                "" if series.fit.r2 is None else f"{series.fit.r2:.3f}",
            )
        )
    return rows


def optimum_table(law: OptimumLaw, words: Wording = AS_TYPED) -> tuple[list[str], list[list[str]]]:
    """Its headers and its rows."""
    rows = [
        [
            *map(figure, point.at.values()),
            with_interval(point.value, point.ci, ".3g") if point.value else "none",
        ]
        for point in law.points
    ]
    return [*map(words.name, law.points[0].at), f"best {words.name(law.parameter)} [95%]"], rows


def optimum_sentences(law: OptimumLaw, words: Wording = AS_TYPED) -> list[str]:
    return [
        f"The best {words.name(law.parameter)} goes as {words.name(axis)} to the power "
        f"{with_interval(e.value, e.ci, '+z.3f')}."
        for axis, e in law.exponents.items()
    ]


def _sides(answer: Comparison, series: ComparisonSeries, words: Wording) -> list[str]:
    """The series and its baseline. A number means nothing without its parameter's name."""
    return [
        words.value(one)
        if isinstance(one, str)
        else words.setting({answer.between: one}, [answer.between])
        for one in (series.fixed[answer.between], answer.baseline)
    ]


def comparison_table(
    answer: Comparison, series: ComparisonSeries, words: Wording = AS_TYPED, form: str = ""
) -> tuple[list[str], list[list[str]]]:
    """Its headers and its rows. `form` is one format for all its means and differences."""
    plain, signed = form or "z.4g", "+" + (form or "z.3g")
    sides = [
        {p.at(answer.by): p.mean for p in side.points} for side in (series.own, series.baseline)
    ]
    rows = [
        [
            figure(place := point.at(answer.by)),
            *(format(side[place], plain) for side in sides),
            with_interval(point.difference, point.ci, signed),
            str(point.seeds),
            "" if point.control is None else format(point.control, signed),
        ]
        for point in series.points
    ]
    names = _sides(answer, series, words)
    return [words.name(answer.by), *names, "difference [95%]", "seeds", "untrained"], rows


def comparison_sentences(
    answer: Comparison, series: ComparisonSeries, words: Wording = AS_TYPED
) -> list[str]:
    """What the differences come to."""
    own, baseline = _sides(answer, series, words)
    axis, found = words.name(answer.by), []
    if change := series.change:
        first, *_, last = (point.at(answer.by) for point in series.points)
        moved = with_interval(change.value, change.ci, "+z.3g")
        found.append(f"From {axis} = {first:g} to {last:g} the difference changes by {moved}.")
    if gap := series.exponent_difference:
        size = with_interval(gap.value, gap.ci, "+z.3f")
        found.append(f"The exponent with {own}, minus that with {baseline}, is {size}.")
    for one in series.crossings:
        way, place = "higher" if one.rising else "lower", with_interval(one.value, one.ci, ".3g")
        found.append(f"The curves cross at {axis} = {place}, beyond which {own} is {way}.")
    if change and not series.crossings:
        found.append("The curves are not seen to cross.")
    return found


def relation_table(answer: Relation, series: RelationSeries) -> tuple[list[str], list[list[str]]]:
    """Its headers and its rows."""
    rows = [
        [
            describe(p.config, p.config),
            *(with_interval(p.x, p.x_ci), with_interval(p.y, p.y_ci), str(p.seeds)),
        ]
        for p in series.points
    ]
    return ["configuration", f"{answer.against} [95%]", f"{answer.metric} [95%]", "seeds"], rows


def correlation_sentences(series: RelationSeries) -> list[str]:
    both = {"Trained": series.correlation, "Untrained": series.control_correlation}
    return [
        f"{name}: Pearson {with_interval(c.pearson.value, c.pearson.ci, '+z.2f')}, "
        f"Spearman {c.spearman:+z.2f} (p = {c.p_value:.2g})."
        for name, c in both.items()
        if c
    ]


def ranking_table(ranking: Ranking) -> tuple[list[str], list[list[str]]]:
    """Its headers and its rows."""
    names = list(dict.fromkeys(name for one in ranking.configurations for name in one.config))
    extra = [ranking.reported] if ranking.reported else []
    rows = [
        [
            *(spelt(one.config.get(name, "")) for name in names),
            with_interval(one.mean, one.ci)
            + (" (ties)" if one.ties_with_best and one.seeds > 1 else ""),
            *(
                "" if v is None else f"{v:z.4g}"
                for v in [one.reported] * len(extra) + [one.control]
            ),
            str(one.seeds),
        ]
        for one in ranking.configurations
    ]
    return [
        *names,
        f"{ranking.metric} [95%]",
        *extra,
        " ".join(["untrained", *extra]),
        "seeds",
    ], rows
