"""Creating and reading sweeps."""

from __future__ import annotations

import secrets
from typing import Any, get_args

from sqlalchemy import case, func, insert, select
from sqlalchemy.orm import Session

from cltheory_service.errors import Conflict, NotFound
from cltheory_service.store.database import Database
from cltheory_service.store.records import OPEN, AnalysisState, Plan, Progress, Sweep, TrialState
from cltheory_service.store.tables import AnalysisRow, SweepRow, TrialRow


def create(db: Database, plan: Plan, idempotency_key: str | None = None) -> Sweep:
    """Store a sweep and all its trials. A key that was used before gives that earlier sweep."""
    # The leading letter keeps a spreadsheet from reading an id as a number.
    sweep_id = "s" + secrets.token_hex(5)
    with db.write() as session:
        if earlier := _replayed(session, idempotency_key, plan.spec):
            return earlier
        row = SweepRow(
            id=sweep_id,
            state="queued",
            varying=[name for name, values in plan.parameter_values().items() if len(values) > 1],
            idempotency_key=idempotency_key,
            **plan.model_dump(exclude={"trials"}),
        )
        session.add(row)
        session.flush()
        trials = [
            trial.model_dump()
            | {
                "id": f"{sweep_id}-{index}",
                "sweep_id": sweep_id,
                "steps": trial.parameters["steps"],
            }
            for index, trial in enumerate(plan.trials)
        ]
        session.execute(insert(TrialRow), trials)
        return Sweep.model_validate(row)


def replayed(db: Database, idempotency_key: str | None, spec: Any) -> Sweep | None:
    """The sweep that this key has already created, if any."""
    with db.read() as session:
        return _replayed(session, idempotency_key, spec)


def _replayed(session: Session, key: str | None, spec: Any) -> Sweep | None:
    if key is None:
        return None
    row = session.scalar(select(SweepRow).where(SweepRow.idempotency_key == key))
    if row is not None and row.spec != spec:
        raise Conflict(f"this Idempotency-Key created sweep {row.id} from another spec")
    return None if row is None else Sweep.model_validate(row)


def row_of(session: Session, sweep_id: str, *, lock: bool = False) -> SweepRow:
    """With `lock`, changes to one sweep's trials take turns, so exactly one of them is the last."""
    query = select(SweepRow).where(SweepRow.id == sweep_id)
    row = session.scalar(query.with_for_update() if lock else query)
    if row is None:
        raise NotFound(f"there is no sweep {sweep_id!r}; GET /v1/sweeps lists them")
    return row


def get(db: Database, sweep_id: str) -> Sweep:
    with db.read() as session:
        return Sweep.model_validate(row_of(session, sweep_id))


def newest_first(db: Database, *, before: int | None, limit: int) -> list[Sweep]:
    query = select(SweepRow).order_by(SweepRow.number.desc()).limit(limit)
    if before is not None:
        query = query.where(SweepRow.number < before)
    with db.read() as session:
        return [Sweep.model_validate(row) for row in session.scalars(query)]


def open_sweeps(db: Database) -> list[Sweep]:
    """Those with work left, oldest first."""
    query = select(SweepRow).where(SweepRow.state.in_(OPEN)).order_by(SweepRow.number)
    with db.read() as session:
        return [Sweep.model_validate(row) for row in session.scalars(query)]


def progress(db: Database, sweep_id: str) -> Progress:
    is_open = TrialRow.state.in_(OPEN)
    query = (
        select(
            TrialRow.state,
            func.count(),
            func.sum(case((is_open | TrialRow.mirror_due, 1), else_=0)),
            func.sum(case((is_open, TrialRow.step), else_=TrialRow.steps)),
            func.sum(TrialRow.steps),
            func.sum(TrialRow.revision),
            func.count(TrialRow.mlflow_run_id),
        )
        .where(TrialRow.sweep_id == sweep_id)
        .group_by(TrialRow.state)
    )
    with db.read() as session:
        sweep = row_of(session, sweep_id)
        states, counts, pending, done, steps, revisions, runs = zip(
            *session.execute(query), strict=True
        )
        latest = (AnalysisRow.sweep_id == sweep_id) & (AnalysisRow.round == sweep.round)
        by_state = select(AnalysisRow.state, func.count()).where(latest).group_by(AnalysisRow.state)
        analyses: dict[Any, int] = dict(session.execute(by_state).all())
        waiting = sum(analyses.get(state, 0) for state in OPEN)
        return Progress(
            counts=dict.fromkeys(get_args(TrialState), 0) | dict(zip(states, counts, strict=True)),
            analyses=dict.fromkeys(get_args(AnalysisState), 0) | analyses,
            # The report goes to a trial's run, so until then one trial is not mirrored in full.
            mlflow_pending=max(min(sum(pending) + waiting, sum(counts)), int(sweep.report_due)),
            share_done=1 - waiting / sum(analyses.values()) if analyses else sum(done) / sum(steps),
            revision=sum(revisions),
            mirrored=sum(runs),
        )
