"""Answers from a store of 100,000 trials, against one a hundredth the size."""

import contextlib
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
from pyarrow import csv, parquet
from sqlalchemy import Table, func, insert, literal, select, update

from benchmarks.findings import Finding, at_most
from benchmarks.reference import client_of, serving, spec
from benchmarks.usage import Usage
from cltheory_service.service import SweepService
from cltheory_service.settings import Settings
from cltheory_service.store.database import Database
from cltheory_service.store.tables import ArtifactRow, MeasurementRow, SweepRow, TrialRow
from cltheory_service.stored_state import open_state
from tests.doubles import FixedCluster, submit, work_off
from tests.servers import PostgreSQL
from tests.stack.service import Command

FEW, MANY, REPEATS = 5, 521, 21
"""Sweeps of 192 trials in each store, and requests behind each median."""
QUESTIONS = {
    "one sweep's /scaling": "/v1/scaling?sweep={}&metric=train.loss&by=d",
    "a page of its /results": "/v1/results?sweep={}&limit=100",
    "a page of all /results": "/v1/results?limit=100",
}
_READERS = {"csv": csv.read_csv, "parquet": parquet.read_table}


def on_sqlite() -> Iterator[Finding]:
    yield from _compare("SQLite")


def on_postgresql() -> Iterator[Finding]:
    with PostgreSQL() as server:
        yield from _compare("PostgreSQL", database_url=server.new_database())


def _compare(name: str, **backend: str) -> Iterator[Finding]:
    """The store grows under a running service, which is asked about a sweep from its middle."""
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch, "home")
        with open_state(Settings(home=home, **backend)) as state:
            url, original = state.db.url, _trained(SweepService(state, FixedCluster(), "", "", ""))
        settings = {f"CLTHEORY_{key.upper()}": value for key, value in backend.items()}
        with (
            serving(home, **settings) as service,
            client_of(service) as client,
            contextlib.closing(Database(url)) as db,
        ):
            medians, exports = [], []
            for first, count in ((1, FEW), (FEW, MANY)):
                _copy(db, original, range(first, count))
                middle = _name(count // 2)
                medians.append([_median(client, q.format(middle)) for q in QUESTIONS.values()])
                exports.append([_export(service, client, kind, home) for kind in _READERS])
                if {rows for rows, *_ in exports[-1]} != {count * len(service.trials(middle))}:
                    raise RuntimeError(f"an export lacks rows: {exports[-1]}")
    for question, few, many in zip(QUESTIONS, *medians, strict=True):
        figures = f"{1000 * many:.0f} ms against {1000 * few:.0f}"
        yield at_most(f"{name}: {question}", many / few, 2, figures)
    for kind, (few, _, base), (many, seconds, peak) in zip(_READERS, *exports, strict=True):
        figures = f"{peak:.0f} MB for {many:,} rows in {seconds:.0f} s, {base:.0f} MB for {few:,}"
        yield at_most(f"{name}: memory in a full {kind} export", peak / base, 1.3, figures)


def _trained(service: SweepService) -> str:
    """The reference grid with fewer steps and as many measurements, as if MLflow had it all."""
    sweep = work_off(service, submit(service, spec(steps=20)))
    with service.db.write() as session:
        session.execute(update(TrialRow).values(mirror_due=False))
        session.execute(update(SweepRow).values(report_due=False))
    return sweep.id


def _name(place: int) -> str:
    return f"s{place:010x}"


def _copy(db: Database, original: str, places: range) -> None:
    trials = select(TrialRow.id).where(TrialRow.sweep_id == original)
    its = {
        SweepRow: SweepRow.id == original,
        TrialRow: TrialRow.sweep_id == original,
        MeasurementRow: MeasurementRow.trial_id.in_(trials),
        ArtifactRow: ArtifactRow.trial_id.in_(trials),
    }
    for place in places:
        with db.write() as session:
            for row, wanted in its.items():
                table: Table = row.__table__
                kept = [column for column in table.c if column.name != "number"]
                renamed = [
                    func.replace(c, original, literal(_name(place))) if _is_id(c.name) else c
                    for c in kept
                ]
                rows = select(*renamed).where(wanted).order_by(table.c.number)
                session.execute(insert(table).from_select(kept, rows))
    if db.is_server:  # As its autovacuum would, within a minute.
        with db.write() as session:
            session.connection().exec_driver_sql("ANALYZE")


def _is_id(column: str) -> bool:
    return column in ("id", "sweep_id", "trial_id")


def _median(client: httpx.Client, path: str) -> float:
    return statistics.median(client.get(path).elapsed.total_seconds() for _ in range(REPEATS))


def _export(
    service: Command, client: httpx.Client, kind: str, folder: Path
) -> tuple[int, float, float]:
    """The rows that came, the seconds taken, and the service's peak megabytes."""
    path, began = folder / f"results.{kind}", time.perf_counter()
    with Usage(service.process.pid, every=0.1) as usage:
        path.write_bytes(client.get(f"/v1/results?format={kind}").content)
    seconds = time.perf_counter() - began
    return len(_READERS[kind](path)), seconds, usage.peak_bytes["service"] / 1e6
