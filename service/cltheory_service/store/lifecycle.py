"""Every change of a trial's state, and the sweep's state that follows from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, delete, select

from cltheory_service.store.database import Database
from cltheory_service.store.records import OPEN, Trial
from cltheory_service.store.tables import MeasurementRow, TrialRow, now
from cltheory_service.store.transitions import (
    add_results,
    change_analyses,
    change_trials,
    changing,
    open_analyses,
    open_trials,
    with_a_new_run,
)
from cltheory_workers.messages import TrialJob, TrialUpdate


def next_pack(db: Database, sweep_id: str, *, after: int) -> list[Trial]:
    """The queued trials of the first pack whose number is above `after`. Empty if none is left."""
    queued = (TrialRow.sweep_id == sweep_id) & (TrialRow.state == "queued")
    first = select(TrialRow.pack).where(queued, TrialRow.pack > after).order_by(TrialRow.pack)
    query = select(TrialRow).where(queued, TrialRow.pack == first.limit(1).scalar_subquery())
    with db.read() as session:
        return [Trial.model_validate(r) for r in session.scalars(query.order_by(TrialRow.number))]


def start(db: Database, sweep_id: str, trials: Sequence[TrialJob]) -> None:
    with changing(db, sweep_id) as (session, sweep):
        for trial in trials:
            waiting = _current(trial) & (TrialRow.state == "queued")
            change_trials(session, waiting, state="running", started_at=now())
        if sweep.state == "queued":
            sweep.state = "running"


def record(db: Database, sweep_id: str, updates: Sequence[TrialUpdate]) -> None:
    """Store a worker's news. News of a trial that has ended or started over is dropped."""
    with changing(db, sweep_id) as (session, _):
        for news in updates:
            changes: dict[str, Any] = {"state": news.state, "error": news.error}
            if news.state != "running":
                changes["ended_at"] = now()
            if news.state != "failed":
                changes |= {"step": news.step, "notes": news.notes, "provenance": news.provenance}
            if change_trials(session, _current(news) & TrialRow.state.in_(OPEN), **changes):
                add_results(session, news.id, news.measurements, news.artifacts)


def requeue(db: Database, sweep_id: str) -> None:
    """Make the running work start over. Call it only once its driver is gone."""
    running = (TrialRow.sweep_id == sweep_id) & (TrialRow.state == "running")
    with changing(db, sweep_id) as (session, _):
        theirs = MeasurementRow.trial_id.in_(select(TrialRow.id).where(running))
        session.execute(delete(MeasurementRow).where(theirs))
        afresh: dict[str, Any] = {"step": 0, "notes": [], "provenance": None, "started_at": None}
        change_trials(session, running, state="queued", **afresh, **with_a_new_run())
        change_analyses(session, open_analyses(sweep_id), state="queued")


def fail_remaining(db: Database, sweep_id: str, error: str) -> None:
    _end_remaining(db, sweep_id, state="failed", error=error)


def cancel(db: Database, sweep_id: str) -> None:
    """Cancel the work that has not ended. A sweep that has ended stays as it is."""
    _end_remaining(db, sweep_id, state="cancelled")


def _end_remaining(db: Database, sweep_id: str, **changes: str) -> None:
    with changing(db, sweep_id) as (session, _):
        change_trials(session, open_trials(sweep_id), ended_at=now(), **changes)
        change_analyses(session, open_analyses(sweep_id), **changes)


def _current(trial: TrialJob | TrialUpdate) -> ColumnElement[bool]:
    return (TrialRow.id == trial.id) & (TrialRow.attempt == trial.attempt)
