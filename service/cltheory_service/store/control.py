"""What users do to a sweep that exists."""

import itertools
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from cltheory_core.training_options import LENGTHS
from cltheory_service.collecting import grouped
from cltheory_service.errors import Conflict, DiskFull, Unavailable
from cltheory_service.records import OPEN, Plan, PlannedTrial, Settlement, Sweep
from cltheory_service.store.database import Database
from cltheory_service.store.sweeps import add_trials, purge, row_of, unused_pack
from cltheory_service.store.tables import (
    HIDDEN,
    AnalysisRow,
    DeletionRow,
    SweepRow,
    TrialRow,
)
from cltheory_service.store.transitions import (
    change_analyses,
    change_trials,
    changing,
    cut_short,
    numbers_of,
    open_analyses,
    open_trials,
    requeue,
    shown_in_mlflow,
)


def cancel(db: Database, sweep_id: str) -> None:
    """Cancel the work that has not ended. A sweep that has ended stays as it is.

    A large one is paused until its last batch is cancelled.
    """
    for batch, last in db.batches(numbers_of(db, open_trials(sweep_id))):
        with changing(db, sweep_id) as (session, sweep):
            which = open_trials(sweep_id) if last else _among(batch) & TrialRow.state.in_(OPEN)
            sweep.cancelled |= cut_short(session, which, "cancelled") or sweep.unproposed > 0
            sweep.unproposed = 0
            if sweep.settlement and sweep.settlement["state"] == "running":
                sweep.settlement = sweep.settlement | {"state": "cancelled"}
            if last:
                change_analyses(session, open_analyses(sweep_id), state="cancelled")
            elif sweep.ended_at is None:
                sweep.state, sweep.slots, sweep.waiting = "paused", 0, None


def _among(numbers: Sequence[int]) -> ColumnElement[bool]:
    return TrialRow.number.in_(numbers)


def cancel_trial(db: Database, sweep_id: str, trial_id: str) -> None:
    """The rest of its pack goes on. A trial that has ended stays as it is."""
    with changing(db, sweep_id) as (session, _):
        cut_short(session, open_trials(sweep_id) & (TrialRow.id == trial_id), "cancelled")


def pause(db: Database, sweep_id: str) -> None:
    """Its running trials are queued again once their workers have saved them."""
    with changing(db, sweep_id) as (_, sweep):
        if sweep.ended_at is not None:
            raise Conflict(f"{sweep_id} is {sweep.state}, so there is nothing to pause")
        sweep.state, sweep.slots, sweep.waiting = "paused", 0, None


def resume(db: Database, sweep_id: str) -> None:
    with changing(db, sweep_id) as (session, sweep):
        if sweep.ended_at is not None:
            raise Conflict(f"{sweep_id} is {sweep.state}, so there is nothing to resume")
        if sweep.state == "paused":
            begun = (TrialRow.sweep_id == sweep_id) & TrialRow.started_at.is_not(None)
            ran = session.scalar(select(TrialRow.id).where(begun).limit(1))
            sweep.state = "running" if ran else "queued"


def retry(db: Database, sweep_id: str) -> None:
    """Queue the failed trials, from their checkpoints, and the latest round's failed analyses."""
    failed = TrialRow.state == "failed"
    for batch, _ in db.batches(numbers_of(db, (TrialRow.sweep_id == sweep_id) & failed)):
        with changing(db, sweep_id) as (session, sweep):
            requeue(session, _among(batch) & failed, failures=0)
            latest = (AnalysisRow.sweep_id == sweep_id) & (AnalysisRow.round == sweep.round)
            which = latest & (AnalysisRow.state == "failed")
            change_analyses(session, which, state="queued", error=None, failures=0)


def grow(db: Database, sweep: Sweep, plan: Plan, extension: dict[str, Any] | None = None) -> bool:
    """Add the trials of an extension, or of a search's choice. False if the search has moved on.

    They go in batches of whole packs. If that is cut short, sending it again adds the rest.
    """
    packs = [*grouped(range(len(plan.trials)), lambda place: plan.trials[place].pack).values()]
    rows_each = max(map(len, packs), default=1)
    batches = [(packs, True)] if extension is None else db.batches(packs, rows_each)
    added = 0
    for some_packs, _ in batches:
        batch = [plan.trials[place] for place in sorted(itertools.chain(*some_packs))]
        try:
            with changing(db, sweep.id) as (session, row):
                if not (added or _redefine(session, row, sweep, plan, extension)):
                    return False
                count = select(func.count()).where(TrialRow.sweep_id == sweep.id)
                # A driver may have split a pack meanwhile, and taken the next number for it.
                pack = unused_pack(session, sweep.id) - min((t.pack for t in batch), default=0)
                add_trials(session, sweep.id, batch, session.execute(count).scalar_one(), pack)
        except (Unavailable, DiskFull) as error:
            if not added:
                raise
            cause = str(error).removeprefix("nothing was changed: ")
            raise type(error)(
                f"only {added:,} trials were added, so send it again: {cause}"
            ) from error
        added += len(batch)
    return True


def _redefine(
    session: Session, row: SweepRow, read: Sweep, plan: Plan, extension: dict[str, Any] | None
) -> bool:
    if row.unproposed != read.unproposed:
        return False
    row.unproposed = plan.unproposed
    if extension is not None:
        row.extensions = [*row.extensions, extension]
        row.definition, row.policy = plan.definition, plan.policy.model_dump()
        row.warnings = plan.warnings + ([row.search_ended] if row.search_ended else [])
    _vary(session, row, plan.varying)
    return True


def _vary(session: Session, row: SweepRow, names: Sequence[str]) -> None:
    if more := [name for name in names if name not in row.varying]:
        row.varying = [*row.varying, *more]  # The names of its runs say what varies.
        change_trials(session, shown_in_mlflow(row.id))


def settle(
    db: Database, read: Sweep, settlement: Settlement, trials: Sequence[PlannedTrial] = ()
) -> bool:
    """Store where its settling stands, with the trials that it adds. False if that has changed."""
    with changing(db, read.id) as (session, row):
        if Sweep.model_validate(row).settlement != read.settlement:
            return False
        row.settlement = settlement.model_dump()
        count = session.execute(
            select(func.count()).where(TrialRow.sweep_id == row.id)
        ).scalar_one()
        add_trials(session, row.id, trials, count, unused_pack(session, row.id))
        first = session.scalars(
            select(TrialRow.parameters).filter_by(sweep_id=row.id).limit(1)
        ).one()
        names = {n for trial in trials for n in first if trial.parameters.get(n) != first[n]}
        _vary(session, row, sorted(names & {"d", "N", "schedule", "steps", *LENGTHS}))
    return True


def end_search(db: Database, sweep_id: str, warning: str) -> None:
    with changing(db, sweep_id) as (_, sweep):
        sweep.unproposed, sweep.warnings = 0, [*sweep.warnings, warning]
        sweep.search_ended = warning


def remove(db: Database, sweep_id: str) -> None:
    """Delete an ended sweep, and leave word to delete its files and its experiment."""
    with db.write() as session:
        sweep = row_of(session, sweep_id, lock=True)
        if sweep.ended_at is None:
            raise Conflict(f"{sweep_id} is {sweep.state}; cancel it before deleting it")
        experiment = sweep.mlflow_experiment_id
        session.add(
            DeletionRow(sweep_id=sweep_id, name=sweep.name, mlflow_experiment_id=experiment)
        )
        sweep.state, sweep.idempotency_key, sweep.report_due = HIDDEN, None, False
    purge(db, sweep_id)
