"""Trials that copy a finished one of the same fingerprint."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import exists, func, select, update
from sqlalchemy.orm import Session

from cltheory_service.records import OPEN, Trial
from cltheory_service.store import scores
from cltheory_service.store.database import Database
from cltheory_service.store.sweeps import HIDDEN_SWEEPS, IMPORTS
from cltheory_service.store.tables import AnalysisRow, ArtifactRow, SweepRow, TrialRow, now
from cltheory_service.store.transitions import add_results, change_trials, changing
from cltheory_workers.messages import WEIGHTS, TrialUpdate

_BATCH, _ANALYSES_PER_PACK = 500, 8
_UNMADE = (TrialRow.state == "queued") & TrialRow.reused_from.is_not(None)


def originals(db: Database, fingerprints: Sequence[str]) -> dict[str, list[Trial]]:
    """By fingerprint, the finished trials that have weights, newest first.

    None is imported, since nothing proves that such a trial is what its fingerprint says.
    """
    weights = exists().where(ArtifactRow.trial_id == TrialRow.id, ArtifactRow.name == WEIGHTS)
    own = TrialRow.sweep_id.not_in(IMPORTS), TrialRow.sweep_id.not_in(HIDDEN_SWEEPS)
    query = select(TrialRow).where(TrialRow.state == "finished", weights, *own)
    found = defaultdict(list)
    with db.read() as session:
        for start in range(0, len(fingerprints), _BATCH):
            batch = query.where(TrialRow.fingerprint.in_(fingerprints[start : start + _BATCH]))
            for row in session.scalars(batch.order_by(TrialRow.number.desc())):
                found[row.fingerprint].append(Trial.model_validate(row))
    return found


def due(db: Database, sweep_id: str, limit: int) -> list[Trial]:
    query = select(TrialRow).where(TrialRow.sweep_id == sweep_id, _UNMADE)
    return db.records(Trial, query.order_by(TrialRow.pack).limit(limit))


def complete(
    db: Database, trial: Trial, copy: TrialUpdate, missing: Mapping[str, dict[str, Any]]
) -> None:
    """The trial is finished, and the analysers that it still lacks will run on its weights."""
    with changing(db, trial.sweep_id) as (session, sweep):
        changes = copy.model_dump(include={"state", "step", "notes", "provenance"})
        changes["analysers"] = {n: o for n, o in trial.analysers.items() if n not in missing}
        which = (TrialRow.id == trial.id) & _UNMADE
        if not change_trials(session, which, started_at=now(), ended_at=now(), **changes):
            return
        add_results(session, trial.id, copy.measurements, copy.artifacts)
        if missing:
            sweep.round = max(sweep.round, 1)
            place = {"trial_id": trial.id, "sweep_id": sweep.id, "round": sweep.round}
            pack = _pack_for(session, sweep, trial, missing)
            session.add(AnalysisRow(**place, pack=pack, analysers=missing, replaced_metrics=[]))
        scores.stop_at_target(session, sweep, [trial.configuration])


def abandon(db: Database, trial: Trial) -> None:
    """It will train after all."""
    db.execute(update(TrialRow).where(TrialRow.id == trial.id, _UNMADE).values(reused_from=None))


def _pack_for(session: Session, sweep: SweepRow, trial: Trial, analysers: Mapping[str, Any]) -> int:
    """The round's last pack, if it is of the same kind and has room, or else a new one."""
    a = AnalysisRow
    this_round = (a.sweep_id == sweep.id) & (a.round == sweep.round)
    last: int | None = session.scalar(select(func.max(a.pack)).where(this_round))
    if last is None:
        return 0
    members = select(a.analysers, a.state, TrialRow.pack).join(TrialRow)
    rows = session.execute(members.where(this_round, a.pack == last)).all()
    alike = all((r.analysers, r.pack) == (analysers, trial.pack) and r.state in OPEN for r in rows)
    return last if alike and len(rows) < _ANALYSES_PER_PACK else last + 1
