"""What MLflow has not been told yet."""

from __future__ import annotations

from dataclasses import dataclass

from sqlalchemy import exists, func, select, update

from cltheory_service.store.database import Database
from cltheory_service.store.records import Point, Sweep, Trial
from cltheory_service.store.tables import SweepRow, TrialRow
from cltheory_service.store.trials import artifacts_of, points_of
from cltheory_workers.messages import Artifact


@dataclass(frozen=True)
class Delivery:
    """A trial at one revision, with the measurements that its run lacks."""

    trial: Trial
    revision: int
    points: list[Point]
    artifacts: list[Artifact]


def due(db: Database, *, after: int, limit: int, started: bool = True) -> list[Delivery]:
    """Among the trials that have started, or among those that have not."""
    kind = TrialRow.started_at.is_not(None) if started else TrialRow.started_at.is_(None)
    query = select(TrialRow).where(TrialRow.mirror_due, TrialRow.number > after, kind)
    with db.read() as session:
        return [
            Delivery(
                trial=Trial.model_validate(row),
                revision=row.revision,
                points=points_of(session, row.id, after=row.mirrored_until),
                artifacts=artifacts_of(session, row.id),
            )
            for row in session.scalars(query.order_by(TrialRow.number).limit(limit)).all()
        ]


def backlog(db: Database) -> int:
    with db.read() as session:
        return session.execute(select(func.count()).where(TrialRow.mirror_due)).scalar_one()


def delivered(db: Database, delivery: Delivery, run_id: str | None) -> None:
    """A trial that changed meanwhile stays due. One that started over keeps nothing of this run."""
    changes: dict[str, object] = {
        "mlflow_run_id": run_id,
        "mirror_due": TrialRow.revision != delivery.revision,
    }
    if delivery.points:
        changes["mirrored_until"] = delivery.points[-1].number
    same = (TrialRow.id == delivery.trial.id) & (TrialRow.attempt == delivery.trial.attempt)
    with db.write() as session:
        session.execute(update(TrialRow).where(same).values(changes))


def set_experiment(db: Database, sweep_id: str, experiment_id: str) -> None:
    query = update(SweepRow).where(SweepRow.id == sweep_id)
    with db.write() as session:
        session.execute(query.values(mlflow_experiment_id=experiment_id))


def reports_due(db: Database) -> list[tuple[Sweep, str | None]]:
    """The ended sweeps whose trials are all mirrored, each with the run of its first trial."""
    theirs = TrialRow.sweep_id == SweepRow.id
    first_run = select(TrialRow.mlflow_run_id).where(theirs).order_by(TrialRow.number).limit(1)
    query = select(SweepRow, first_run.scalar_subquery()).where(
        SweepRow.report_due, ~exists().where(theirs, TrialRow.mirror_due)
    )
    with db.read() as session:
        return [(Sweep.model_validate(row), run_id) for row, run_id in session.execute(query)]


def report_delivered(db: Database, sweep: Sweep) -> None:
    """One that was reopened and has ended again meanwhile stays due."""
    same = (SweepRow.id == sweep.id) & (SweepRow.round == sweep.round)
    with db.write() as session:
        session.execute(update(SweepRow).where(same).values(report_due=False))
