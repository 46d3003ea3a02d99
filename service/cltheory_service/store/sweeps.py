"""Creating and reading sweeps."""

import contextlib
import secrets
from collections.abc import Sequence
from typing import Any

from sqlalchemy import delete, func, insert, select
from sqlalchemy.orm import Session

from cltheory_service.errors import Conflict, NotFound, ServiceError
from cltheory_service.records import LOCAL_USER, OPEN, Plan, PlannedTrial, Sweep
from cltheory_service.store.database import Database
from cltheory_service.store.tables import (
    HIDDEN,
    AnalysisRow,
    ArtifactRow,
    MeasurementRow,
    SweepRow,
    TrialRow,
)

HIDDEN_SWEEPS = select(SweepRow.id).where(SweepRow.state == HIDDEN)
_SEEN = SweepRow.state != HIDDEN
IMPORT_KEY, TABLE_KEY = "\nimport ", "\nimport table "
"""They start an imported sweep's idempotency key. No user's key starts with a line break."""
IMPORTS = select(SweepRow.id).where(SweepRow.idempotency_key.startswith(IMPORT_KEY))


def new_id() -> str:
    return "s" + secrets.token_hex(5)  # The letter keeps a spreadsheet from reading a number.


def create(
    db: Database, plan: Plan, idempotency_key: str | None = None, owner: str = LOCAL_USER
) -> Sweep:
    """Store a sweep and all its trials. A key that was used before gives that earlier sweep.

    It is hidden until its last batch is in, so it appears whole or not at all.
    """
    sweep_id = new_id()
    own, stored = plan.model_dump(exclude={"trials", "pack_bytes"}), 0
    try:
        for batch, last in db.batches(plan.trials):
            with db.write(exclusive=last and idempotency_key is not None) as session:
                if earlier := _replayed(session, idempotency_key, plan.spec):
                    break
                if not stored:
                    session.add(SweepRow(id=sweep_id, state=HIDDEN, owner=owner, **own))
                add_trials(session, sweep_id, batch, stored, first_pack=0)
                if last:
                    row = session.scalars(select(SweepRow).filter_by(id=sweep_id)).one()
                    row.state, row.idempotency_key = "queued", idempotency_key
                    return Sweep.model_validate(row)
            stored += len(batch)
    except BaseException:
        purge(db, sweep_id)
        raise
    purge(db, sweep_id)
    assert earlier is not None
    return earlier


def add_trials(
    session: Session, sweep_id: str, planned: Sequence[PlannedTrial], before: int, first_pack: int
) -> None:
    """Their ids follow so many others, and their packs count from this one."""
    rows = [
        trial.model_dump()
        | {"id": f"{sweep_id}-{index}", "sweep_id": sweep_id}
        | {"pack": first_pack + trial.pack, "steps": trial.parameters["steps"]}
        for index, trial in enumerate(planned, before)
    ]
    if rows:
        session.execute(insert(TrialRow), rows)


def purge(db: Database, sweep_id: str | None = None) -> None:
    """Delete a hidden sweep's rows, or at the start those of all. What fails waits for that."""
    with contextlib.suppress(ServiceError):
        with db.read() as session:
            hidden = [one for one in session.scalars(HIDDEN_SWEEPS) if sweep_id in (None, one)]
            ids = session.scalars(select(TrialRow.id).where(TrialRow.sweep_id.in_(hidden))).all()
        for batch, last in db.batches(ids) if hidden else ():
            with db.write() as session:
                execute = session.connection().execute
                for table in (MeasurementRow, ArtifactRow, AnalysisRow):
                    execute(delete(table).where(table.trial_id.in_(batch)))
                execute(delete(TrialRow).where(TrialRow.id.in_(batch)))
                if last:
                    execute(delete(SweepRow).where(SweepRow.id.in_(hidden)))


def unused_pack(session: Session, sweep_id: str) -> int:
    last = session.scalar(select(func.max(TrialRow.pack)).where(TrialRow.sweep_id == sweep_id))
    return 0 if last is None else last + 1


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
    query = select(SweepRow).where(SweepRow.id == sweep_id, _SEEN)
    row = session.scalar(query.with_for_update() if lock else query)
    if row is None:
        named = select(SweepRow.id).where(SweepRow.name == sweep_id, _SEEN)
        fix = "GET /v1/sweeps lists them, as does `cltheory status`"
        if latest := session.scalar(named.order_by(SweepRow.number.desc()).limit(1)):
            fix = f"that is a name, and the latest sweep to have it has the id {latest}"
        raise NotFound(f"there is no sweep {sweep_id!r}; {fix}")
    return row


def get(db: Database, sweep_id: str) -> Sweep:
    with db.read() as session:
        return Sweep.model_validate(row_of(session, sweep_id))


def newest_first(db: Database, *, before: int | None, limit: int) -> list[Sweep]:
    query = select(SweepRow).where(_SEEN).order_by(SweepRow.number.desc()).limit(limit)
    if before is not None:
        query = query.where(SweepRow.number < before)
    return db.records(Sweep, query)


def imported(db: Database) -> list[Sweep]:
    """Those whose trials are the rows of a table."""
    is_table = SweepRow.idempotency_key.startswith(TABLE_KEY)
    return db.records(Sweep, select(SweepRow).where(_SEEN, is_table))


def open_sweeps(db: Database, *, paused: bool = False) -> list[Sweep]:
    """Those with work left, oldest first."""
    states = (*OPEN, "paused") if paused else OPEN
    query = select(SweepRow).where(SweepRow.state.in_(states)).order_by(SweepRow.number)
    return db.records(Sweep, query)


def exists(db: Database, sweep_id: str) -> bool:
    return db.scalar(select(SweepRow.number).where(SweepRow.id == sweep_id, _SEEN)) is not None
