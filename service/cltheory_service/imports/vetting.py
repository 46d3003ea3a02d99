"""Whether a bundle's records can be answered from. Once stored, they are in everybody's queries."""

import contextlib
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cltheory_core.metrics import without_variant
from cltheory_core.parameter_names import PART_PARAMETERS
from cltheory_core.problems import InvalidInput, unreadable
from cltheory_core.training_options import LENGTHS
from cltheory_service.imports.format import BundledSweep, BundledTrial
from cltheory_service.imports.unpacking import AGAIN, damaged
from cltheory_service.records import Sweep
from cltheory_service.reports.content import Report
from cltheory_service.reports.html import written
from cltheory_service.results import export
from cltheory_service.results.filters import stored_parameter_types
from cltheory_service.results.matching import is_number, numeric_names
from cltheory_service.results.outcome import OWN_COLUMNS
from cltheory_service.results.quantity import quantity
from cltheory_service.results.select import Selection, select, share_metrics, vocabulary
from cltheory_service.runtime.home import Home
from cltheory_service.scaling.grouping import group
from cltheory_service.scaling.query import scaling
from cltheory_service.scaling.question import Question
from cltheory_service.store.database import Database
from cltheory_service.store.progress import progress_of
from cltheory_service.store.tables import Table
from cltheory_workers.storage import Storage
from cltheory_workers.storage.folder import Folder

_MOST_REHEARSED = 200
_NEEDED = {*PART_PARAMETERS, *LENGTHS, "d", "N", "steps", "log_points", "schedule", "micro_batch"}


def check_trials(sweep: BundledSweep, trials: Sequence[BundledTrial]) -> None:
    """What queries take for granted of any trial. Raises `InvalidInput`."""
    shares = share_metrics()
    numeric = {*numeric_names(stored_parameter_types())}
    for line, trial in enumerate(trials, 1):
        parameters, values = trial.parameters, trial.measurements
        if sweep.is_table:
            fault = _fault_of_a_row(parameters, sweep.definition["columns"])
        else:
            fault = _fault_of_a_trial(trial, numeric)
        if taken := OWN_COLUMNS & {*parameters, *(value.metric for value in values)}:
            fault = f"uses the name {min(taken)}"
        if len({(value.metric, value.step, value.layer) for value in values}) < len(values):
            fault = "has two values for one metric and step"
        noisy = (v for v in values if v.held_out and not v.held_out.shifts and v.held_out.samples)
        if any(without_variant(v.metric) in shares and not 0 <= v.value <= 1 for v in noisy):
            fault = "has a share that is not between 0 and 1"
        if fault:
            raise damaged(f"the trial on line {line} {fault}")


def _fault_of_a_row(parameters: Mapping[str, Any], columns: Mapping[str, list[str]]) -> str | None:
    whole = parameters.keys() == {*columns["numbers"], *columns["labels"]}
    return None if whole else "does not have its table's columns"


def _fault_of_a_trial(trial: BundledTrial, numeric: set[str]) -> str | None:
    parameters: Mapping[str, Any] = trial.parameters
    if lacking := _NEEDED - parameters.keys():
        return f"has no {min(lacking)}"
    least = {"d": 1, "N": 1, "steps": 0}
    wrong = [
        n
        for n in least
        if type(parameters[n]) is not int or not least[n] <= parameters[n] < 1 << 31
    ]
    wrong += [name for name in PART_PARAMETERS if not isinstance(parameters[name], str)]
    wrong += [
        name
        for name in numeric & parameters.keys()
        if "." not in name
        and not (is_number(parameters[name]) or parameters[name] in (None, "inf"))
    ]
    return f"has an impossible {wrong[0]}" if wrong else None


def rehearse(store: Callable[[Database, Storage], Sweep], scratch: Path) -> None:
    """Store the sweep in a database of its own, and answer from it. Raises `InvalidInput`."""
    with (
        tempfile.TemporaryDirectory(dir=scratch, suffix=".partial") as folder,
        contextlib.closing(Database(Home(Path(folder)).database_url)) as db,
    ):
        Table.metadata.create_all(db.engine)
        (storage := Folder(Path(folder))).mark()
        with unreadable("bundle", "holds records that cannot be answered from", AGAIN):
            _answer(db, storage, store(db, storage))


def _answer(db: Database, storage: Storage, sweep: Sweep) -> None:
    outcomes = list(select(db, Selection([sweep.id])))
    for _ in export.table(outcomes, "parquet"):
        pass
    group(outcomes, [], [])
    written(Report(db, storage, sweep, progress_of(db, sweep.id)), None, lambda _: "")
    names, some = vocabulary(db, [sweep.id]), outcomes[:_MOST_REHEARSED]
    for metric in {name for outcome in some for name in outcome.values if ":" not in name}:
        with contextlib.suppress(InvalidInput):  # A refusal does no harm.
            scaling(some, Question(quantity(metric, names=names), ["d"]))
