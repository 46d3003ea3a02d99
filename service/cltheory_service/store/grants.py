"""What each sweep could use of the cluster, and what it has been given."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import distinct, exists, func, or_, select, update

from cltheory_service.records import OPEN, Lease, Sweep
from cltheory_service.store.database import Database
from cltheory_service.store.tables import AnalysisRow, SweepRow, TrialRow
from cltheory_service.store.transitions import open_analyses, open_trials


@dataclass(frozen=True)
class Demand:
    sweep: Sweep
    packs: int
    """How many it could run at once."""
    steps: int
    """Left to train."""


@dataclass(frozen=True)
class Grant:
    slots: int = 0
    waiting: str | None = None


def demand(db: Database, sweep: Sweep) -> Demand:
    t = TrialRow
    training = select(func.count(distinct(t.pack)), func.sum(t.steps - t.step))
    analysing = select(func.count(distinct(AnalysisRow.pack))).where(open_analyses(sweep.id))
    with db.read() as session:
        query = training.where(open_trials(sweep.id), t.reused_from.is_(None))
        packs, steps = session.execute(query).one()
        packs += session.execute(analysing).scalar_one()
    # A search keeps a slot for the moment between two configurations, and settling between rounds.
    searching = min(sweep.policy.concurrency, packs + min(1, sweep.unproposed))
    return Demand(sweep, max(packs, searching, sweep.is_settling), steps or 0)


def give(db: Database, grants: Mapping[str, Grant]) -> None:
    with db.write() as session:
        for sweep_id, grant in grants.items():
            query = update(SweepRow).where(SweepRow.id == sweep_id, SweepRow.state.in_(OPEN))
            session.execute(query.values(slots=grant.slots, waiting=grant.waiting))


def slots_of(db: Database, lease: Lease) -> int:
    """None go to a driver that has been superseded, or whose sweep is gone."""
    its = select(SweepRow.slots).where(SweepRow.id == lease.sweep_id, SweepRow.epoch == lease.epoch)
    return db.scalar(its) or 0


def is_working(db: Database, sweep_id: str) -> bool:
    tables = TrialRow, AnalysisRow
    running = (exists().where(t.sweep_id == sweep_id, t.state == "running") for t in tables)
    return bool(db.scalar(select(or_(*running))))
