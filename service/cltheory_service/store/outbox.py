"""What MLflow has not been told yet."""

import contextlib
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import delete, exists, func, select, update

from cltheory_service.errors import NotFound
from cltheory_service.records import Point, Record, Sweep, Trial
from cltheory_service.store.database import Database
from cltheory_service.store.tables import DeletionRow, SweepRow, TrialRow, now
from cltheory_service.store.transitions import change_trials, changing, shown_in_mlflow
from cltheory_service.store.trials import artifacts_of, points_of
from cltheory_workers.messages import Artifact


@dataclass(frozen=True)
class Delivery:
    """A trial at one revision, with the measurements that its run lacks."""

    trial: Trial
    revision: int
    read_at: datetime
    points: list[Point]
    artifacts: list[Artifact]


class Receipt(NamedTuple):
    run_id: str | None
    accepted: bool = True
    """False if the run is in MLflow's bin, and so took nothing."""


class Deletion(Record):
    number: int
    sweep_id: str
    name: str
    mlflow_experiment_id: str | None


def due(db: Database, *, after: int, limit: int, patience: float = 0) -> list[Delivery]:
    """A running trial is left out until its news is `patience` seconds old."""
    query = select(TrialRow).where(TrialRow.mirror_due, TrialRow.number > after)
    if patience:
        recent = TrialRow.due_since > now() - timedelta(seconds=patience)
        query = query.where((TrialRow.state != "running") | recent.is_not(True))
    with db.read() as session:
        return [
            Delivery(
                trial=Trial.model_validate(row),
                revision=row.revision,
                read_at=now(),
                points=points_of(session, row.id, after=_last_in_its_run(row)),
                artifacts=artifacts_of(session, row.id),
            )
            for row in session.scalars(query.order_by(TrialRow.number).limit(limit)).all()
        ]


def _last_in_its_run(row: TrialRow) -> int:
    """A trial that is requeued before it has a run is delivered with nothing sent."""
    return row.mirrored_until if row.mlflow_run_id else 0


def backlog(db: Database, *, running: bool = False) -> int:
    """How many trials have changes that MLflow lacks: of all, or of those that are running."""
    due = select(func.count()).where(TrialRow.mirror_due)
    return db.scalar(due.where(TrialRow.state == "running") if running else due) or 0


def lag(db: Database) -> float:
    """Seconds since the oldest change that MLflow lacks."""
    oldest = db.scalar(select(func.min(TrialRow.due_since)).where(TrialRow.mirror_due))
    return round((now() - oldest).total_seconds(), 1) if oldest else 0.0


def delivered(db: Database, delivery: Delivery, receipt: Receipt) -> None:
    """A trial that changed meanwhile stays due. One that needs a new run keeps none of this."""
    changes: dict[str, object] = {
        "mlflow_run_id": receipt.run_id,
        "mirror_due": TrialRow.revision != delivery.revision,
        "due_since": delivery.read_at,
    }
    if delivery.points and receipt.accepted:
        changes["mirrored_until"] = delivery.points[-1].number
    trial = delivery.trial
    same = (TrialRow.id == trial.id) & (TrialRow.run_generation == trial.run_generation)
    db.execute(update(TrialRow).where(same).values(changes))


def set_experiment(db: Database, sweep_id: str, experiment_id: str) -> None:
    query = update(SweepRow).where(SweepRow.id == sweep_id)
    db.execute(query.values(mlflow_experiment_id=experiment_id))


def experiments(db: Database) -> dict[str, str]:
    """The id of each sweep's, where it has one."""
    with db.read() as session:
        rows = session.execute(select(SweepRow.id, SweepRow.mlflow_experiment_id))
        return {sweep_id: experiment for sweep_id, experiment in rows if experiment}


def start_over(db: Database, sweep_id: str) -> None:
    """MLflow has nothing of this sweep, so all of it is due again."""
    with contextlib.suppress(NotFound), changing(db, sweep_id) as (session, sweep):
        sweep.mlflow_experiment_id, sweep.report_due = None, sweep.ended_at is not None
        change_trials(session, shown_in_mlflow(sweep_id), mlflow_run_id=None, mirrored_until=0)


def reports_due(db: Database) -> list[tuple[Sweep, str | None]]:
    """The ended sweeps whose trials are all mirrored, each with its first run."""
    theirs = TrialRow.sweep_id == SweepRow.id
    runs = select(TrialRow.mlflow_run_id).where(theirs, TrialRow.mlflow_run_id.is_not(None))
    first_run = runs.order_by(TrialRow.number).limit(1)
    query = select(SweepRow, first_run.scalar_subquery()).where(
        SweepRow.report_due, ~exists().where(theirs, TrialRow.mirror_due)
    )
    with db.read() as session:
        return [(Sweep.model_validate(row), run_id) for row, run_id in session.execute(query)]


def report_delivered(db: Database, sweep: Sweep) -> None:
    """One that was reopened and has ended again meanwhile stays due."""
    same = (SweepRow.id == sweep.id) & (SweepRow.ended_at == sweep.ended_at)
    db.execute(update(SweepRow).where(same).values(report_due=False))


def deletions_due(db: Database) -> list[Deletion]:
    return db.records(Deletion, select(DeletionRow))


def deletion_delivered(db: Database, deletion: Deletion) -> None:
    db.execute(delete(DeletionRow).where(DeletionRow.number == deletion.number))
