"""Which of a table's columns are parameters, which are metrics, and which are neither."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from cltheory_core.parameter_names import ALIASES, AXES
from cltheory_core.problems import refusal, some, suggest
from cltheory_service.imports.options import LARGEST, TableOptions
from cltheory_service.imports.sheets import Results
from cltheory_service.results.labels import printable
from cltheory_service.results.outcome import CONTROL, OWN_COLUMNS
from cltheory_service.results.table import (
    Table,
    check_frame,
    numeric_columns,
    read_table,
    seed_column,
)

MOST_COLUMNS, MOST_CELLS, LONGEST_TEXT = 200, 1_000_000, 200
_USUAL_PARAMETERS = {
    name.lower()
    for name in (*AXES, *ALIASES, *ALIASES.values(), "weight_decay", "tau", "width", "depth")
}
_BOOKKEEPING = re.compile(
    r"(column|unnamed:) \d+|__index_level_\d+__|_?(index|u?uid|id|host(name)?|user|status|state)"
    r"|(run|job|trial|slurm|slurm.job).?id|.*(timestamp|date(time)?|[ _]at)|(start|end).?time"
    r"|created|updated",
    re.IGNORECASE,
)
_DATE = r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}"


@dataclass(frozen=True)
class Reading:
    table: Table
    notes: list[str]
    """What was decided, in sentences."""


def read_columns(results: Results, options: TableOptions) -> Reading:
    """The options decide first, and the cells decide the rest. Raises `InvalidInput`."""
    frame = results.frame.drop(columns=[*options.ignore], errors="ignore")
    _check_request(results.frame, options)
    seed = seed_column(frame, options.seed)
    given = {seed, *options.parameter, *options.metric, *options.label}
    controls = [n for n in frame if n.startswith(CONTROL) and n.removeprefix(CONTROL) in frame]
    free = [n for n in frame if n not in {*given, *controls} and not _is_bookkeeping(frame[n])]
    results.check_numbers(
        {*free, *controls, *options.parameter, *options.metric} - {*options.label}
    )
    numbers = numeric_columns(frame)
    for name in (name for name in options.metric if name not in numbers):
        raise refusal("metric", f"{name!r} is no column of numbers", suggest(name, numbers))
    parameters = [*dict.fromkeys([*options.parameter, *options.label])]
    if options.parameter:
        measured = [name for name in free if name in numbers]
    else:
        settings, measured = _infer(frame, free, parameters, seed, strict=not options.metric)
        parameters = [name for name in frame if name in (*parameters, *settings)]
    if not (metrics := [*dict.fromkeys(options.metric)] or measured):
        raise refusal("metric", "no column looks like a result", "name the metrics")
    _check_cells(frame, parameters, [*metrics, *controls])
    table = replace(read_table(frame, parameters, metrics, seed), ties=_ties(frame, parameters))
    used = {seed, *parameters, *metrics, *(CONTROL + name for name in metrics)}
    kinds = {
        "Parameters": parameters,
        "Seed": [seed or "none, so there are no intervals"],
        "Metrics": metrics,
        "Moving together": [" and ".join(pair) for pair in table.ties],
        "Left out": [name for name in results.frame if name not in used],
    }
    said = " ".join(f"{kind}: {some(names, 30)}." for kind, names in kinds.items() if names)
    return Reading(table, [*map(printable, [said, *results.notes[:10]])])


def _check_request(frame: pd.DataFrame, options: TableOptions) -> None:
    check_frame(frame)
    if (width := len(frame.columns.difference([*options.ignore]))) > MOST_COLUMNS:
        raise refusal("table", f"has {width:,} columns", f"keep at most {MOST_COLUMNS}")
    if (cells := width * len(frame)) > MOST_CELLS:
        raise refusal("table", f"has {cells:,} cells", f"keep at most {MOST_CELLS:,}")
    roles: dict[str, str] = {}
    for option in ("parameter", "label", "metric", "ignore", "seed"):
        names = [*filter(None, [options.seed])] if option == "seed" else getattr(options, option)
        for name in names:
            if name not in frame:
                raise refusal(option, f"there is no column {name!r}", suggest(name, frame.columns))
            role = "parameter" if option == "label" else option
            if roles.setdefault(name, role) != role:
                raise refusal(option, f"{name!r} is given as {roles[name]} too", "choose one")


def _check_cells(frame: pd.DataFrame, parameters: Sequence[str], metrics: Sequence[str]) -> None:
    numbers = numeric_columns(frame)
    for name in (*parameters, *metrics):
        if name in OWN_COLUMNS or len(name) > LONGEST_TEXT or printable(name) != name:
            cause = f"{name!r} is a name that results use themselves, is too long, or is not text"
            raise refusal("table", cause, "rename that column, or ignore it")
        if name in numbers:
            if frame[name].abs().between(LARGEST, float("inf"), "neither").any():
                raise refusal(name, f"has a number beyond {LARGEST:g}", "leave that cell empty")
        elif any(len(text) > LONGEST_TEXT for text in frame[name].dropna()):
            fix = "shorten it, or ignore the column"
            raise refusal(name, f"has a cell of over {LONGEST_TEXT} characters", fix)


def _is_bookkeeping(column: pd.Series) -> bool:
    """An id, a time or a machine says nothing of what was run. Nor does an empty column."""
    name, filled = str(column.name), column.dropna()
    if filled.empty or name in OWN_COLUMNS or _BOOKKEEPING.fullmatch(name):
        return True
    return column.dtype.kind != "f" and bool(filled.astype(str).str.match(_DATE).all())


def _infer(
    frame: pd.DataFrame,
    free: Sequence[str],
    fixed: Sequence[str],
    seed: str | None,
    *,
    strict: bool,
) -> tuple[list[str], list[str]]:
    """The parameters and the metrics among the `free` columns.

    The parameters are the fewest columns that tell one seed's rows apart, and what follows from
    one of them. A number that differs between the seeds of one configuration is a metric.
    One that could be either is refused if `strict`, and else left out.
    """
    codes = pd.DataFrame({name: pd.factorize(frame[name])[0] for name in frame}, frame.index)
    numbers, distinct = numeric_columns(frame), codes.nunique()
    usual = {name for name in free if name.lower() in _USUAL_PARAMETERS}
    fractions = {n for n in free if n in numbers and (frame[n].dropna() % 1).any()} - usual

    def count(names: Sequence[str]) -> int:
        return len(codes[[*names]].drop_duplicates()) if names else 1

    # Results and the names of runs hardly repeat, and must not pass for what tells runs apart.
    metrics = {n for n in fractions if 4 * frame[n].nunique() > 3 * frame[n].count()}
    varying = [name for name in free if distinct[name] > 1 and name not in metrics]
    unique = [name for name in varying if name not in numbers and distinct[name] == len(frame)]
    key = [name for name in varying if name not in unique] or unique[:1]
    known, candidates = [*fixed, *filter(None, [seed])], [*key]
    rows = count([*known, *key])
    for name in sorted(key, key=lambda n: (n in usual, n not in fractions, -distinct[n])):
        if count([*known, *(rest := [other for other in key if other != name])]) == rows:
            key = rest
    key = [*fixed, *key]
    parameters = [*key, *(name for name in free if distinct[name] == 1 and name not in metrics)]
    configurations, doubtful = count(key), []
    for name in (name for name in candidates if name not in key):
        follows = any(count([one, name]) == distinct[one] < len(frame) for one in key)
        if count([*key, name]) > configurations:
            metrics |= {name} & {*numbers}
        elif follows or name in usual or (name not in numbers and configurations < len(frame)):
            parameters.append(name)
        elif name in fractions or (name in numbers and configurations < len(frame)):
            metrics.add(name)
        else:
            doubtful.append(name)
    if strict and doubtful:
        cause = f"{some(doubtful, 10)} may be set for a run, or be found by it"
        raise refusal("table", cause, "name the parameters, or the metrics")
    return parameters, [name for name in free if name in metrics]


def _ties(frame: pd.DataFrame, parameters: Sequence[str]) -> list[tuple[str, str]]:
    """Pairs of numbers that match one to one, as a learning rate that is scaled with N does."""
    patterns: dict[bytes, str] = {}
    pairs = []
    for name in numeric_columns(frame[[*parameters]]):
        codes, values = pd.factorize(frame[name])
        if len(values) > 1 and (first := patterns.setdefault(codes.tobytes(), name)) != name:
            pairs.append((first, name))
    return pairs
