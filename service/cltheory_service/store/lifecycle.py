"""Every change of a trial's state, and the sweep's state that follows from it."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, delete, exists, insert, select, update
from sqlalchemy.orm import Session

from cltheory_service.store.database import Database
from cltheory_service.store.records import OPEN, Trial
from cltheory_service.store.sweeps import row_of
from cltheory_service.store.tables import ArtifactRow, MeasurementRow, SweepRow, TrialRow, now
from cltheory_workers.messages import TrialJob, TrialUpdate


def next_pack(db: Database, sweep_id: str, *, after: int) -> list[Trial]:
    """The queued trials of the first pack whose number is above `after`. Empty if none is left."""
    queued = (TrialRow.sweep_id == sweep_id) & (TrialRow.state == "queued")
    first = select(TrialRow.pack).where(queued, TrialRow.pack > after).order_by(TrialRow.pack)
    query = select(TrialRow).where(queued, TrialRow.pack == first.limit(1).scalar_subquery())
    with db.read() as session:
        return [Trial.model_validate(r) for r in session.scalars(query.order_by(TrialRow.number))]


def start(db: Database, sweep_id: str, trials: Sequence[TrialJob]) -> None:
    with _changing(db, sweep_id) as (session, sweep):
        for trial in trials:
            waiting = _current(trial) & (TrialRow.state == "queued")
            _change(session, waiting, state="running", started_at=now())
        if sweep.state == "queued":
            sweep.state = "running"


def record(db: Database, sweep_id: str, updates: Sequence[TrialUpdate]) -> None:
    """Store a worker's news. News of a trial that has ended or started over is dropped."""
    with _changing(db, sweep_id) as (session, _):
        for news in updates:
            changes: dict[str, Any] = {"state": news.state, "error": news.error}
            if news.state != "running":
                changes["ended_at"] = now()
            if news.state != "failed":
                changes |= {"step": news.step, "notes": news.notes, "provenance": news.provenance}
            if not _change(session, _current(news) & TrialRow.state.in_(OPEN), **changes):
                continue
            stamp = {"trial_id": news.id, "recorded_at": now()}
            if points := [dataclasses.asdict(m) | stamp for m in news.measurements]:
                session.execute(insert(MeasurementRow), points)
            session.add_all(ArtifactRow(trial_id=news.id, **a.model_dump()) for a in news.artifacts)


def requeue(db: Database, sweep_id: str) -> None:
    """Make the running trials start over. Call it only once their driver is gone."""
    running = (TrialRow.sweep_id == sweep_id) & (TrialRow.state == "running")
    with _changing(db, sweep_id) as (session, _):
        theirs = MeasurementRow.trial_id.in_(select(TrialRow.id).where(running))
        session.execute(delete(MeasurementRow).where(theirs))
        _change(
            session,
            running,
            state="queued",
            attempt=TrialRow.attempt + 1,
            step=0,
            notes=[],
            provenance=None,
            started_at=None,
            mlflow_run_id=None,
            mirrored_until=0,
        )


def fail_remaining(db: Database, sweep_id: str, error: str) -> None:
    with _changing(db, sweep_id) as (session, _):
        _change(session, _open_in(sweep_id), state="failed", error=error, ended_at=now())


def cancel(db: Database, sweep_id: str) -> None:
    """Cancel the trials that have not ended. A sweep that has ended stays as it is."""
    with _changing(db, sweep_id) as (session, sweep):
        if sweep.state in OPEN:
            _change(session, _open_in(sweep_id), state="cancelled", ended_at=now())
            sweep.state, sweep.ended_at = "cancelled", now()


@contextlib.contextmanager
def _changing(db: Database, sweep_id: str) -> Iterator[tuple[Session, SweepRow]]:
    """A transaction on a sweep's trials. It finishes the sweep if it leaves none of them open."""
    with db.write() as session:
        sweep = row_of(session, sweep_id, lock=True)
        yield session, sweep
        if sweep.state in OPEN and not session.scalar(select(exists().where(_open_in(sweep_id)))):
            sweep.state, sweep.ended_at = "finished", now()


def _change(session: Session, which: ColumnElement[bool], **changes: Any) -> bool:
    """Change these trials, and tell the mirror. False if there are none."""
    changes |= {"revision": TrialRow.revision + 1, "mirror_due": True}
    return session.connection().execute(update(TrialRow).where(which).values(changes)).rowcount > 0


def _current(trial: TrialJob | TrialUpdate) -> ColumnElement[bool]:
    return (TrialRow.id == trial.id) & (TrialRow.attempt == trial.attempt)


def _open_in(sweep_id: str) -> ColumnElement[bool]:
    return (TrialRow.sweep_id == sweep_id) & TrialRow.state.in_(OPEN)
