"""What every change to a sweep's work shares: its transaction, and telling the mirror."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import ColumnElement, exists, insert, select, update
from sqlalchemy.orm import Session

from cltheory_core.metrics import Measurement
from cltheory_service.store.database import Database
from cltheory_service.store.records import OPEN
from cltheory_service.store.sweeps import row_of
from cltheory_service.store.tables import (
    AnalysisRow,
    ArtifactRow,
    MeasurementRow,
    SweepRow,
    TrialRow,
    now,
)
from cltheory_workers.messages import Artifact


@contextlib.contextmanager
def changing(db: Database, sweep_id: str) -> Iterator[tuple[Session, SweepRow]]:
    """A transaction on a sweep's work. It ends the sweep if it leaves none of that open."""
    with db.write() as session:
        sweep = row_of(session, sweep_id, lock=True)
        yield session, sweep

        def any_row(which: ColumnElement[bool]) -> bool:
            return bool(session.scalar(select(exists().where(which))))

        work = (open_trials(sweep_id), open_analyses(sweep_id))
        if sweep.state in OPEN and not any(map(any_row, work)):
            cancelled = any_row((TrialRow.sweep_id == sweep_id) & (TrialRow.state == "cancelled"))
            sweep.state = "cancelled" if cancelled else "finished"
            sweep.ended_at, sweep.report_due = now(), True


def change_trials(session: Session, which: ColumnElement[bool], **changes: Any) -> bool:
    """Change these trials, and tell the mirror. False if there are none."""
    changes |= {"revision": TrialRow.revision + 1, "mirror_due": True}
    return session.connection().execute(update(TrialRow).where(which).values(changes)).rowcount > 0


def change_analyses(session: Session, which: ColumnElement[bool], **changes: Any) -> None:
    session.connection().execute(update(AnalysisRow).where(which).values(changes))


def with_a_new_run() -> dict[str, Any]:
    """The changes that make the mirror drop a trial's run, and start another from SQL."""
    return {"attempt": TrialRow.attempt + 1, "mlflow_run_id": None, "mirrored_until": 0}


def add_results(
    session: Session,
    trial_id: str,
    measurements: Iterable[Measurement],
    artifacts: Iterable[Artifact],
) -> None:
    stamp = {"trial_id": trial_id, "recorded_at": now()}
    if points := [dataclasses.asdict(m) | stamp for m in measurements]:
        session.execute(insert(MeasurementRow), points)
    session.add_all(ArtifactRow(trial_id=trial_id, **a.model_dump()) for a in artifacts)


def open_trials(sweep_id: str) -> ColumnElement[bool]:
    return (TrialRow.sweep_id == sweep_id) & TrialRow.state.in_(OPEN)


def open_analyses(sweep_id: str) -> ColumnElement[bool]:
    return (AnalysisRow.sweep_id == sweep_id) & AnalysisRow.state.in_(OPEN)
