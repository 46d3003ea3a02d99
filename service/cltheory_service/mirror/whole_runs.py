"""Writes a run that has ended straight into the embedded MLflow's database and folder.

Its server takes five requests for the same, and makes an object of every value on the way.
"""

import contextlib
import shutil
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mlflow.entities import Metric
from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH

from cltheory_workers.messages import Artifact
from cltheory_workers.storage import Storage

SERVED = "mlflow-artifacts:/"
"""How MLflow names the folder `artifacts` beside its database."""
_COLUMNS = {
    "runs": "run_uuid name source_type source_name entry_point_name user_id status start_time "
    "end_time source_version lifecycle_stage artifact_uri experiment_id deleted_time",
    "tags": "key value run_uuid",
    "params": "key value run_uuid",
    "metrics": "key value timestamp run_uuid step is_nan",
    "latest_metrics": "key value timestamp step is_nan run_uuid",
}
_SECONDS_OF_PATIENCE = 20


@dataclass(frozen=True)
class WholeRun:
    id: str
    experiment_id: str
    name: str
    status: str
    start_time: int
    end_time: int
    tags: Mapping[str, str]
    parameters: Mapping[str, str]
    metrics: Sequence[Metric]
    artifacts: Sequence[Artifact]


def write(run: WholeRun, folder: Path, storage: Storage) -> bool:
    """All of it or nothing. False leaves the run to the server, which knows every other case."""
    uri = f"{(folder / 'mlflow.db').as_uri()}?mode=rw"
    with contextlib.closing(sqlite3.connect(uri, _SECONDS_OF_PATIENCE, uri=True)) as db:
        if not (_has_the_known_tables(db) and _is_usual(db, run.experiment_id)):
            return False
        _copy(run.artifacts, storage, folder / "artifacts" / _place(run))
        try:
            with db:
                for table, rows in _rows(run).items():
                    blanks = ", ".join("?" for _ in _COLUMNS[table].split())
                    db.executemany(f"INSERT INTO {table} VALUES ({blanks})", rows)
        except sqlite3.IntegrityError:  # As when a run with its id lies in the bin.
            return False
    return True


def _has_the_known_tables(db: sqlite3.Connection) -> bool:
    """A later MLflow may have changed them."""
    return all(
        [column[1] for column in db.execute(f"PRAGMA table_info({table})")] == columns.split()
        for table, columns in _COLUMNS.items()
    )


def _is_usual(db: sqlite3.Connection, experiment_id: str) -> bool:
    query = "SELECT lifecycle_stage, artifact_location FROM experiments WHERE experiment_id = ?"
    found = db.execute(query, [experiment_id]).fetchall()
    return found == [("active", f"{SERVED}{experiment_id}")]


def _place(run: WholeRun) -> str:
    return f"{run.experiment_id}/{run.id}/artifacts"


def _copy(artifacts: Sequence[Artifact], storage: Storage, folder: Path) -> None:
    for artifact in artifacts:
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError), storage.checked_copy(artifact) as path:
            shutil.move(path, folder / path.name)


def _rows(run: WholeRun) -> dict[str, list[tuple[object, ...]]]:
    """In the order of `_COLUMNS`."""
    points = sorted({(m.step, m.timestamp, m.value, m.key) for m in run.metrics})
    latest = {key: (value, time, step) for step, time, value, key in points}
    origin, times = ("UNKNOWN", "", "", "unknown"), (run.start_time, run.end_time)
    place = SERVED + _place(run), run.experiment_id
    return {
        "runs": [(run.id, run.name, *origin, run.status, *times, "", "active", *place, None)],
        "tags": [(*tag, run.id) for tag in {**run.tags, "mlflow.runName": run.name}.items()],
        "params": [
            (k, value[:MAX_PARAM_VAL_LENGTH], run.id) for k, value in run.parameters.items()
        ],
        "metrics": [(key, value, time, run.id, step, False) for step, time, value, key in points],
        "latest_metrics": [(key, *point, False, run.id) for key, point in latest.items()],
    }
