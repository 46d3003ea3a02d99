"""Creating and reading sweeps."""

import secrets
from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, insert, select
from sqlalchemy.orm import Session

from cltheory_service.errors import Conflict, NotFound
from cltheory_service.records import LOCAL_USER, OPEN, Plan, PlannedTrial, Sweep
from cltheory_service.store.database import Database
from cltheory_service.store.tables import SweepRow, TrialRow


def create(
    db: Database, plan: Plan, idempotency_key: str | None = None, owner: str = LOCAL_USER
) -> Sweep:
    """Store a sweep and all its trials. A key that was used before gives that earlier sweep."""
    with db.write(exclusive=idempotency_key is not None) as session:
        if earlier := _replayed(session, idempotency_key, plan.spec):
            return earlier
        row = SweepRow(
            id="s" + secrets.token_hex(5),  # The letter keeps a spreadsheet from reading a number.
            state="queued",
            owner=owner,
            idempotency_key=idempotency_key,
            **plan.model_dump(exclude={"trials", "pack_bytes"}),
        )
        session.add(row)
        session.flush()
        add_trials(session, row.id, plan.trials)
        return Sweep.model_validate(row)


def add_trials(session: Session, sweep_id: str, planned: Sequence[PlannedTrial]) -> None:
    """Their ids and packs follow those that the sweep has."""
    if not planned:
        return
    before = session.execute(select(func.count()).where(TrialRow.sweep_id == sweep_id)).scalar_one()
    first_pack = unused_pack(session, sweep_id)
    rows = [
        trial.model_dump()
        | {"id": f"{sweep_id}-{index}", "sweep_id": sweep_id}
        | {"pack": first_pack + trial.pack, "steps": trial.parameters["steps"]}
        for index, trial in enumerate(planned, before)
    ]
    session.execute(insert(TrialRow), rows)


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
    query = select(SweepRow).where(SweepRow.id == sweep_id)
    row = session.scalar(query.with_for_update() if lock else query)
    if row is None:
        named = select(SweepRow.id).where(SweepRow.name == sweep_id)
        fix = "GET /v1/sweeps lists them, as does `cltheory status`"
        if latest := session.scalar(named.order_by(SweepRow.number.desc()).limit(1)):
            fix = f"that is a name, and the latest sweep to have it has the id {latest}"
        raise NotFound(f"there is no sweep {sweep_id!r}; {fix}")
    return row


def get(db: Database, sweep_id: str) -> Sweep:
    with db.read() as session:
        return Sweep.model_validate(row_of(session, sweep_id))


def newest_first(db: Database, *, before: int | None, limit: int) -> list[Sweep]:
    query = select(SweepRow).order_by(SweepRow.number.desc()).limit(limit)
    if before is not None:
        query = query.where(SweepRow.number < before)
    return db.records(Sweep, query)


def open_sweeps(db: Database, *, paused: bool = False) -> list[Sweep]:
    """Those with work left, oldest first."""
    states = (*OPEN, "paused") if paused else OPEN
    query = select(SweepRow).where(SweepRow.state.in_(states)).order_by(SweepRow.number)
    return db.records(Sweep, query)


def exists(db: Database, sweep_id: str) -> bool:
    return db.scalar(select(SweepRow.number).where(SweepRow.id == sweep_id)) is not None
