"""Somebody's table of results, with a row for each run, as the outcomes of a finished sweep."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cltheory_core.problems import refusal, some, suggest
from cltheory_service.collecting import distinct_values, grouped
from cltheory_service.records import Sweep, Trial
from cltheory_service.results.labels import describe
from cltheory_service.results.matching import is_number
from cltheory_service.results.outcome import CONTROL, Outcome

if TYPE_CHECKING:
    import pandas as pd

SEED = "seed"
MOST_ROWS = 100_000
_LACKS = "a table shows neither convergence nor the noise of held-out samples, so intervals cover "
_LACKS += "only the spread between its seeds"
_NO_CONTROL = f"the table has no column {CONTROL}METRIC, so there is no untrained control"


@dataclass(frozen=True)
class Run:
    parameters: dict[str, Any]
    seed: int
    values: dict[str, float]
    """Those that are finite."""
    control: dict[str, float]


@dataclass(frozen=True)
class Table:
    runs: Sequence[Run]
    metrics: Sequence[str]
    numbers: Sequence[str]
    """The parameters that are numbers. `labels` are the others."""
    labels: Sequence[str]
    ties: Sequence[tuple[str, str]] = ()
    """Pairs of parameters that move together, and so make one series."""

    @property
    def cautions(self) -> list[str]:
        """What it cannot show."""
        return [_LACKS, *([] if any(run.control for run in self.runs) else [_NO_CONTROL])]

    @property
    def definition(self) -> dict[str, Any]:
        """That of a sweep which holds this table."""
        columns = {"metrics": self.metrics, "numbers": self.numbers, "labels": self.labels}
        values = distinct_values(run.parameters for run in self.runs)
        return {
            "columns": {kind: [*names] for kind, names in columns.items()},
            "parameters": {name: seen if seen[1:] else seen[0] for name, seen in values.items()},
            "together": [[*pair] for pair in self.ties],
        }

    def trial_fields(self) -> Iterator[dict[str, Any]]:
        """For each run."""
        cautions = self.cautions
        table = _digest([vars(run) for run in self.runs])
        for run in self.runs:
            yield {
                "seed": run.seed,
                "parameters": run.parameters,
                "fingerprint": _digest([table, vars(run)]),
                "configuration": _digest(run.parameters)[:20],
                "data_hash": table,
                "cautions": cautions,
                "state": "finished",
                "analysers": {},
                "notes": [],
                "numerics_version": 0,
                "uses_upload": False,
                "steps": 1,
                "step": 1,
            }

    def outcomes(self) -> list[Outcome]:
        """Without a store. Their records have only the fields that answers read."""
        fields: dict[str, Any] = {"id": "table", "definition": self.definition}
        sweep = Sweep.model_construct(**fields)
        return [
            Outcome(Trial.model_construct(**fields), sweep, run.values, run.control, step=1)
            for run, fields in zip(self.runs, self.trial_fields(), strict=True)
        ]


def numeric_columns(frame: pd.DataFrame) -> list[str]:
    return [str(name) for name, kind in frame.dtypes.items() if kind.kind in "iuf"]


def check_frame(frame: pd.DataFrame) -> None:
    if not 0 < len(frame) <= MOST_ROWS:
        raise refusal("table", f"has {len(frame):,} rows", f"give from 1 to {MOST_ROWS:,}")
    if repeated := [*frame.columns[frame.columns.duplicated()]]:
        raise refusal("table", f"has two columns named {repeated[0]!r}", "rename one")


def seed_column(frame: pd.DataFrame, given: str | None) -> str | None:
    return given or next((name for name in frame.columns if name.lower() == SEED), None)


def read_table(
    frame: pd.DataFrame, parameters: Sequence[str], metrics: Sequence[str], seed: str | None = None
) -> Table:
    """`seed` is by default the column of that name, if there is one. Raises `InvalidInput`."""
    check_frame(frame := frame.rename(columns=str))
    seed = seed_column(frame, seed)
    for name in (name for name in (*parameters, *metrics, seed) if name and name not in frame):
        raise refusal("table", f"has no column {name!r}", suggest(name, frame.columns))
    if seed in parameters:
        raise refusal("seed", f"{seed} is a parameter too", "name the column of repetitions")
    if seed and frame[seed].isna().any():
        raise refusal("seed", f"{frame[seed].isna().sum()} rows have no {seed}", "give each one")
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    seeds = _numbered([_plain(row[seed]) if seed else 0 for row in rows])
    runs = [
        Run(
            {name: _plain(row[name]) for name in parameters},
            number,
            _finite({name: row[name] for name in metrics}),
            _finite({name: row.get(CONTROL + name) for name in metrics}),
        )
        for row, number in zip(rows, seeds, strict=True)
    ]
    _check_distinct(runs, rows, metrics, seed)
    numbers = [name for name in parameters if name in numeric_columns(frame)]
    return Table(runs, metrics, numbers, [name for name in parameters if name not in numbers])


def _plain(value: Any) -> Any:
    """As JSON holds it. A column with gaps makes floats of whole numbers."""
    if is_number(value) and math.isfinite(value):
        return int(value) if value == int(value) and abs(value) < 1 << 53 else value
    return value if value is None or isinstance(value, bool) else str(value)


def _finite(values: Mapping[str, Any]) -> dict[str, float]:
    return {name: float(v) for name, v in values.items() if is_number(v) and math.isfinite(v)}


def _numbered(seeds: Sequence[Any]) -> list[int]:
    """Seeds of any other kind, such as the names of runs, count from 0."""
    if all(type(seed) is int and 0 <= seed < 1 << 31 for seed in seeds):
        return [*seeds]
    numbers = {seed: number for number, seed in enumerate(dict.fromkeys(seeds))}
    return [numbers[seed] for seed in seeds]


def _check_distinct(
    runs: Sequence[Run], rows: Sequence[Mapping[Any, Any]], metrics: Sequence[str], seed: str | None
) -> None:
    """To average such rows would pool different things, or count one run twice."""
    cells = grouped(range(len(runs)), lambda i: (runs[i].seed, *runs[i].parameters.values()))
    for first, *others in (places for places in cells.values() if places[1:]):
        differing = [
            n for n in rows[first] if len({repr(rows[i][n]) for i in (first, *others)}) > 1
        ]
        run, columns = runs[first], [name for name in differing if name not in metrics]
        where = (describe(run.parameters, run.parameters) or "no parameters") + (
            f" and {seed}={rows[first][seed]}" if seed else ""
        )
        how = f"differ in {some(columns or differing, 10)}" if differing else "are copies"
        if not differing:
            fix = "remove the copies"
        elif seed:
            fix = "name the columns that separate series, or keep one row for each run"
        else:
            fix = "name the column of seeds, or the columns that separate series"
        raise refusal("table", f"{1 + len(others)} rows have {where}, and {how}", fix)


def _digest(document: Any) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def unnamed_settings(frame: pd.DataFrame, cell: Sequence[str], used: Sequence[str]) -> list[str]:
    """Notes on the columns that a question leaves out, whose values repeat as a setting's do."""
    frame, notes = frame.rename(columns=str), []
    keys = frame[[*cell]].astype(str).agg(tuple, axis=1)
    most = min(max(keys.nunique(), 2), len(frame) / 2)
    for name in frame.columns.difference([*cell, *used]):
        values = frame[name].astype(str)
        if name.lower() == SEED or name.startswith(CONTROL) or not 1 < values.nunique() <= most:
            continue
        if values.groupby(keys).nunique().max() > 1:
            notes.append(f"runs that are averaged differ in {name}; if it is a setting, name it")
        elif moving := [one for one in cell if _moves_with(frame, values, one, cell)]:
            notes.append(f"{name} also differs across {' and '.join(moving)}, and may be the cause")
    return notes


def _moves_with(frame: pd.DataFrame, values: pd.Series, name: str, cell: Sequence[str]) -> bool:
    """Whether they change where only this one of the cell's columns does."""
    others = [frame[other].astype(str) for other in cell if other != name]
    return bool(values.groupby(others).nunique().max() > 1) if others else True
