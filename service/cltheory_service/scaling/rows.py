"""A series or a ranking as the cells of a table, for a terminal or a page."""

from collections.abc import Mapping

from cltheory_service.scaling.schemas import Interval, Ranking, Series, Trend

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
