"""A series or a ranking as the cells of a table, for a terminal or a page."""

from collections.abc import Mapping

from cltheory_service.scaling.schemas import (
    Comparison,
    ComparisonSeries,
    Interval,
    OptimumLaw,
    Ranking,
    Series,
    Trend,
)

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
    return f"{value:{form}}" + (f" [{ci[0]:{form}}, {ci[1]:{form}}]" if ci else "")


def value_spans(series: Series) -> list[str]:
    """Trained, untrained and theory, each from its lowest cell to its highest."""
    spans = []
    for name in ("mean", "control", "theory"):
        values = [v for point in series.points if (v := getattr(point, name)) is not None]
        ends = (f"{end(values):.3g}" for end in (min, max) if values)
        spans.append(" to ".join(dict.fromkeys(ends)))
    return spans


def place_name(at: Mapping[str, float]) -> str:
    return " ".join(f"{axis}={value:g}" for axis, value in at.items())


def exponent_rows(series: Series) -> list[tuple[str, ...]]:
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
                "{} {:g} to {:g}".format(axis, *exponent.range),
                with_interval(exponent.value, exponent.ci, "+z.3f"),
                last + TRENDS[exponent.trend],
                *others,
                "" if series.fit.r2 is None else f"{series.fit.r2:.3f}",
            )
        )
    return rows


def optimum_table(law: OptimumLaw) -> tuple[list[str], list[list[str]]]:
    """Its headers and its rows."""
    rows = [
        [
            *map(figure, point.at.values()),
            with_interval(point.value, point.ci, ".3g") if point.value else "none",
        ]
        for point in law.points
    ]
    return [*law.points[0].at, f"best {law.parameter} [95%]"], rows


def optimum_sentences(law: OptimumLaw) -> list[str]:
    return [
        f"The best {law.parameter} goes as {axis} to the power "
        f"{with_interval(e.value, e.ci, '+z.3f')}."
        for axis, e in law.exponents.items()
    ]


def comparison_table(
    answer: Comparison, series: ComparisonSeries
) -> tuple[list[str], list[list[str]]]:
    """Its headers and its rows."""
    sides = [
        {p.at(answer.by): p.mean for p in side.points} for side in (series.own, series.baseline)
    ]
    rows = [
        [
            figure(place := point.at(answer.by)),
            *(f"{side[place]:z.4g}" for side in sides),
            with_interval(point.difference, point.ci, "+z.3g"),
            str(point.seeds),
            "" if point.control is None else f"{point.control:+z.3g}",
        ]
        for point in series.points
    ]
    names = [str(series.fixed[answer.between]), str(answer.baseline)]
    return [answer.by, *names, "difference [95%]", "seeds", "untrained"], rows


def comparison_sentences(answer: Comparison, series: ComparisonSeries) -> list[str]:
    """What the differences come to."""
    own, axis, found = series.fixed[answer.between], answer.by, []
    if change := series.change:
        first, *_, last = (point.at(axis) for point in series.points)
        moved = with_interval(change.value, change.ci, "+z.3g")
        found.append(f"From {axis} = {first:g} to {last:g} the difference changes by {moved}.")
    if gap := series.exponent_difference:
        words = with_interval(gap.value, gap.ci, "+z.3f")
        found.append(f"The exponent with {own}, less that with {answer.baseline}, is {words}.")
    for one in series.crossings:
        way, place = "above" if one.rising else "below", with_interval(one.value, one.ci, ".3g")
        found.append(f"With {own} it crosses to {way} {answer.baseline} at {axis} = {place}.")
    if change and not series.crossings:
        found.append("The curves are not seen to cross.")
    return found


def ranking_table(ranking: Ranking) -> tuple[list[str], list[list[str]]]:
    """Its headers and its rows."""
    names = list(dict.fromkeys(name for one in ranking.configurations for name in one.config))
    extra = [ranking.reported] if ranking.reported else []
    rows = [
        [
            *(str(one.config.get(name, "")) for name in names),
            with_interval(one.mean, one.ci) + (" (ties)" if one.ties_with_best else ""),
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
