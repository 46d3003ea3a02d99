"""What a driver does to trials: it takes them, starts them, and records their workers' news."""

from collections.abc import Collection, Sequence
from typing import Any, TypeVar

from sqlalchemy import delete, func, literal, select, update
from sqlalchemy.orm import Session

from cltheory_core.metrics import Measurement
from cltheory_service.records import OPEN, Lease, Trial
from cltheory_service.store import scores
from cltheory_service.store.database import Database
from cltheory_service.store.sweeps import unused_pack
from cltheory_service.store.tables import AnalysisRow, MeasurementRow, TrialRow, now
from cltheory_service.store.transitions import (
    RETRIES,
    add_results,
    change_analyses,
    change_trials,
    changing,
    numbers_of,
    open_analyses,
    open_trials,
    requeue,
    with_a_new_run,
)
from cltheory_service.store.trials import points_of
from cltheory_workers.messages import TrialJob, TrialUpdate

_Word = TypeVar("_Word", TrialJob, TrialUpdate)


def take_over(db: Database, sweep_id: str) -> Lease:
    """Requeue the running work. Whichever driver had it can write no more."""
    with changing(db, sweep_id) as (session, sweep):
        sweep.epoch += 1
        requeue(session, (TrialRow.sweep_id == sweep_id) & (TrialRow.state == "running"))
        running = open_analyses(sweep_id) & (AnalysisRow.state == "running")
        change_analyses(session, running, state="queued")
        return Lease(sweep_id=sweep_id, epoch=sweep.epoch)


def next_pack(db: Database, sweep_id: str, taken: Collection[int]) -> list[Trial]:
    """The queued trials of the first pack that is not taken. Empty if none is left."""
    t = TrialRow
    queued = (t.sweep_id == sweep_id) & (t.state == "queued") & t.reused_from.is_(None)
    first = select(t.pack).where(queued, t.pack.not_in(taken)).order_by(t.pack).limit(1)
    query = select(t).where(queued, t.pack == first.scalar_subquery()).order_by(t.number)
    return db.records(Trial, query)


def start(db: Database, lease: Lease, trials: Sequence[TrialJob]) -> None:
    with changing(db, lease) as (session, sweep):
        theirs = TrialRow.id.in_([row.id for row, _ in _still_open(session, trials)])
        began = func.coalesce(TrialRow.started_at, literal(now(), TrialRow.started_at.type))
        change_trials(session, theirs, state="running", started_at=began)
        if sweep.state == "queued":
            sweep.state = "running"


def record(db: Database, lease: Lease, updates: Sequence[TrialUpdate]) -> dict[str, str]:
    """Store a worker's news, and give the new state of each trial that it changed.

    News of a trial that has ended, or has been requeued since, is dropped.
    """
    with changing(db, lease) as (session, sweep):
        heard = _still_open(session, updates)
        for row, news in heard:
            if news.state != "failed" and not news.surplus:
                _advance(session, row, news)
        if surplus := [row.id for row, news in heard if news.surplus]:
            requeue(session, TrialRow.id.in_(surplus), pack=unused_pack(session, sweep.id))
        if failed := [(row, news) for row, news in heard if news.state == "failed"]:
            _retry_or_fail(session, failed)
        finished = {row.configuration for row, news in heard if news.state == "finished"}
        scores.stop_at_target(session, sweep, finished)
        theirs = TrialRow.id.in_([row.id for row, _ in heard])
        return dict(session.execute(select(TrialRow.id, TrialRow.state).where(theirs)).all())


def stop_early(db: Database, lease: Lease, configuration: str, reason: str) -> None:
    with changing(db, lease) as (session, _):
        scores.stop(
            session, open_trials(lease.sweep_id) & (TrialRow.configuration == configuration), reason
        )


def warn(db: Database, lease: Lease, warning: str) -> None:
    with changing(db, lease) as (_, sweep):
        sweep.warnings = [*dict.fromkeys([*sweep.warnings, warning])]


def fail_remaining(db: Database, sweep_id: str, error: str) -> None:
    for batch, _ in db.batches(numbers_of(db, open_trials(sweep_id))):
        with changing(db, sweep_id) as (session, _sweep):
            which = TrialRow.number.in_(batch) & TrialRow.state.in_(OPEN)
            change_trials(session, which, state="failed", error=error, ended_at=now())
            change_analyses(session, open_analyses(sweep_id), state="failed", error=error)


def _still_open(session: Session, words: Sequence[_Word]) -> list[tuple[TrialRow, _Word]]:
    """Each word of a trial that is open at that very attempt, with the trial's row."""
    rows = session.scalars(select(TrialRow).where(TrialRow.id.in_([word.id for word in words])))
    current = {(row.id, row.attempt): row for row in rows if row.state in OPEN}
    return [(row, word) for word in words if (row := current.get((word.id, word.attempt)))]


def _advance(session: Session, row: TrialRow, news: TrialUpdate) -> None:
    which = TrialRow.id == row.id
    changes: dict[str, Any] = news.model_dump(include={"step", "seconds", "notes", "provenance"})
    if news.state == "queued" and news.checkpoint is None:  # Its worker had no last word.
        changes = {"evictions": row.evictions + 1}
    if saved := news.checkpoint:
        earlier = [one for one in row.checkpoints if one["step"] < saved.step]
        changes["checkpoints"] = [*earlier[-1:], saved.model_dump()]
        if earlier == row.checkpoints and saved.step:
            changes |= {"failures": 0, "evictions": 0}
    if news.state == "running" and not news.measurements:  # Nothing that MLflow shows.
        session.connection().execute(update(TrialRow).where(which).values(changes))
        return
    if news.state not in OPEN:
        changes |= {"state": news.state, "error": news.error, "ended_at": now()}
        changes["checkpoints"] = [saved.model_dump()] if saved else []
    fresh, parted_at = (news.measurements, None) if row.attempt == 1 else _reconcile(session, news)
    if parted_at is not None:  # Its old checkpoints from there on belong to the old values.
        kept = changes.get("checkpoints", row.checkpoints)
        new = saved.model_dump() if saved else None
        changes["checkpoints"] = [one for one in kept if one["step"] < parted_at or one == new]
        changes |= with_a_new_run()
    add_results(session, row.id, fresh, news.artifacts)
    change_trials(session, which, **changes)
    if news.state == "queued":
        requeue(session, which)


def _reconcile(session: Session, news: TrialUpdate) -> tuple[list[Measurement], int | None]:
    """A resumed trial measures again what came after its checkpoint.

    In an unchanged pack the values repeat exactly. Otherwise the old ones are deleted, from the
    step at which they part. Gives what is not stored, and that step.
    """
    first = min([news.step, *(m.step for m in news.measurements)])
    stored = {(p.metric, p.step, p.layer): p for p in points_of(session, news.id, from_step=first)}
    again = {(m.metric, m.step, m.layer): m for m in news.measurements}
    differing = [stored[key] for key, m in again.items() if stored.get(key, m).value != m.value]
    parting = [point.step for point in differing]
    if news.state not in OPEN:
        parting.append(max(news.step, news.measured_until))
    later = [point for point in stored.values() if parting and point.step > min(parting)]
    outdated = {point.number for point in (*differing, *later)}
    session.execute(delete(MeasurementRow).where(MeasurementRow.number.in_(outdated)))
    fresh = [m for key, m in again.items() if key not in stored or stored[key].number in outdated]
    return fresh, min(parting) if outdated else None


def _retry_or_fail(session: Session, failed: Sequence[tuple[TrialRow, TrialUpdate]]) -> None:
    """A pack out of memory is halved. A trial's last try is alone, free of others' faults."""
    spare = unused_pack(session, failed[0][0].sweep_id)
    for index, (row, news) in enumerate(failed):
        which, failures = TrialRow.id == row.id, row.failures + 1
        if news.out_of_memory and len(failed) > 1:
            requeue(session, which, pack=row.pack if index < len(failed) / 2 else spare)
        elif failures > RETRIES:
            change_trials(session, which, state="failed", error=news.error, ended_at=now())
        else:
            alone = failures == RETRIES and index
            requeue(session, which, failures=failures, pack=spare + index if alone else row.pack)
