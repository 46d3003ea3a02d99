"""What every change to a sweep's work shares: its transaction, and telling the mirror."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import ColumnElement, case, exists, insert, literal, select, update
from sqlalchemy.orm import Session

from cltheory_core.metrics import Measurement
from cltheory_service.errors import Superseded
from cltheory_service.records import OPEN, Lease
from cltheory_service.store.database import Database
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

RETRIES = 2
"""How often work is tried again after failing, without getting any further."""
_BEGUN = TrialRow.started_at.is_not(None) | TrialRow.mlflow_run_id.is_not(None)


@contextlib.contextmanager
def changing(db: Database, sweep: str | Lease) -> Iterator[tuple[Session, SweepRow]]:
    """A transaction on a sweep's work. The sweep then ends, or reopens, according to what is left.

    Raises `Superseded` for a lease that has passed to another driver.
    """
    with db.write() as session:
        row = row_of(session, sweep if isinstance(sweep, str) else sweep.sweep_id, lock=True)
        if isinstance(sweep, Lease) and sweep.epoch != row.epoch:
            raise Superseded(f"another driver has taken over {row.id}")
        yield session, row
        work = (open_trials(row.id), open_analyses(row.id))
        planned = row.unproposed or (row.settlement or {}).get("state") == "running"
        left = planned or any(session.scalar(select(exists().where(w))) for w in work)
        if left and row.ended_at is not None:
            row.state, row.ended_at, row.report_due = "queued", None, False
        elif not left and row.ended_at is None:
            row.state = "cancelled" if row.cancelled else "finished"
            row.ended_at, row.report_due, row.slots, row.waiting = now(), True, 0, None


def change_trials(session: Session, which: ColumnElement[bool], **changes: Any) -> bool:
    """Change these trials, and tell the mirror of any that have begun. False if none match."""
    due = "started_at" in changes or _BEGUN
    since = case(
        (TrialRow.mirror_due, TrialRow.due_since), else_=literal(now(), TrialRow.due_since.type)
    )
    changes |= {"revision": TrialRow.revision + 1, "mirror_due": due, "due_since": since}
    return session.connection().execute(update(TrialRow).where(which).values(changes)).rowcount > 0


def cut_short(session: Session, which: ColumnElement[bool], state: str, **changes: Any) -> bool:
    """End these trials, with nothing left to resume or to copy. False if there are none."""
    changes |= {"state": state, "ended_at": now(), "checkpoints": [], "reused_from": None}
    return change_trials(session, which, **changes)


def requeue(session: Session, which: ColumnElement[bool], **changes: Any) -> None:
    """Make these trials go on from their checkpoints. Their last worker can say no more of them."""
    columns = select(TrialRow.id, TrialRow.checkpoints).where(which)
    for trial_id, checkpoints in session.execute(columns).all():
        reached = checkpoints[-1] if checkpoints else {"step": 0, "seconds": 0}
        change_trials(
            session,
            TrialRow.id == trial_id,
            state="queued",
            attempt=TrialRow.attempt + 1,
            step=reached["step"],
            seconds=reached["seconds"],
            error=None,
            ended_at=None,
            **changes,
        )


def change_analyses(session: Session, which: ColumnElement[bool], **changes: Any) -> None:
    session.connection().execute(update(AnalysisRow).where(which).values(changes))


def with_a_new_run() -> dict[str, Any]:
    """The changes that make the mirror drop a trial's run, and start another from SQL."""
    return {
        "run_generation": TrialRow.run_generation + 1,
        "mlflow_run_id": None,
        "mirrored_until": 0,
    }


def add_results(
    session: Session,
    trial_id: str,
    measurements: Iterable[Measurement],
    artifacts: Iterable[Artifact],
) -> None:
    stamp = {"trial_id": trial_id, "recorded_at": now()}
    if points := [
        vars(m) | {"held_out": m.held_out and vars(m.held_out)} | stamp for m in measurements
    ]:
        session.connection().execute(insert(MeasurementRow), points)
    session.add_all(ArtifactRow(trial_id=trial_id, **a.model_dump()) for a in artifacts)


def numbers_of(db: Database, which: ColumnElement[bool]) -> list[int]:
    """Of these trials, to change them in batches."""
    with db.read() as session:
        return sorted(session.scalars(select(TrialRow.number).where(which)))


def open_trials(sweep_id: str) -> ColumnElement[bool]:
    return (TrialRow.sweep_id == sweep_id) & TrialRow.state.in_(OPEN)


def shown_in_mlflow(sweep_id: str) -> ColumnElement[bool]:
    """The trials that have a run, or should have one."""
    return (TrialRow.sweep_id == sweep_id) & _BEGUN


def open_analyses(sweep_id: str) -> ColumnElement[bool]:
    return (AnalysisRow.sweep_id == sweep_id) & AnalysisRow.state.in_(OPEN)
