"""Analyses of stored weights. A trial stays finished, and gains the results in one transaction."""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, delete, insert, select, update
from sqlalchemy.orm import Session

from cltheory_core.metrics import without_variant
from cltheory_core.notes import Note
from cltheory_service.errors import Conflict
from cltheory_service.records import OPEN, Analysis, Lease, PlannedAnalysis, Sweep
from cltheory_service.store import scores
from cltheory_service.store.database import Database
from cltheory_service.store.tables import AnalysisRow, MeasurementRow, TrialRow
from cltheory_service.store.transitions import (
    RETRIES,
    add_results,
    change_analyses,
    change_trials,
    changing,
    open_analyses,
    with_a_new_run,
)
from cltheory_service.store.trials import points_of
from cltheory_workers.messages import TrialJob, TrialUpdate, record_name


def request(db: Database, sweep: Sweep, planned: Sequence[PlannedAnalysis]) -> None:
    """Reopen the ended sweep for a new round. Raises `Conflict` if another request came first."""
    with changing(db, sweep.id) as (session, row):
        if row.ended_at is None or row.ended_at != sweep.ended_at:
            raise Conflict(f"another request to change {sweep.id} came first; send this one again")
        row.round += 1
        shared = {"sweep_id": sweep.id, "round": row.round}
        session.execute(
            insert(AnalysisRow), [one.model_dump(exclude={"cautions"}) | shared for one in planned]
        )
        for one in (one for one in planned if one.cautions):
            trial = session.scalars(select(TrialRow).filter_by(id=one.trial_id)).one()
            trial.cautions = [*dict.fromkeys(trial.cautions + one.cautions)]


def next_pack(db: Database, sweep_id: str, taken: Collection[int]) -> list[Analysis]:
    """The queued analyses of the first pack that is not taken. Only one round is ever open."""
    queued = open_analyses(sweep_id) & (AnalysisRow.state == "queued")
    first = select(AnalysisRow.pack).where(queued, AnalysisRow.pack.not_in(taken))
    lowest = first.order_by(AnalysisRow.pack).limit(1).scalar_subquery()
    return _read(db, queued & (AnalysisRow.pack == lowest))


def of_trial(db: Database, trial_id: str) -> list[Analysis]:
    return _read(db, AnalysisRow.trial_id == trial_id)


def failed(db: Database, sweep: Sweep) -> list[Analysis]:
    """In its latest round."""
    latest = (AnalysisRow.sweep_id == sweep.id) & (AnalysisRow.round == sweep.round)
    return _read(db, latest & (AnalysisRow.state == "failed"))


def start(db: Database, lease: Lease, round_number: int, trials: Sequence[TrialJob]) -> None:
    theirs = AnalysisRow.trial_id.in_([trial.id for trial in trials])
    with changing(db, lease) as (session, sweep):
        change_analyses(session, _open_in(sweep.id, round_number) & theirs, state="running")
        if sweep.state == "queued":
            sweep.state = "running"


def record(
    db: Database, lease: Lease, round_number: int, updates: Sequence[TrialUpdate]
) -> dict[str, str]:
    """Store a worker's news, and give the new states. News of what has ended is dropped."""
    states = {}
    with changing(db, lease) as (session, sweep):
        for news in updates:
            which = _open_in(sweep.id, round_number) & (AnalysisRow.trial_id == news.id)
            if (analysis := session.scalar(select(AnalysisRow).where(which))) is None:
                continue
            if news.state == "finished":
                analysis.state, analysis.seconds = "finished", news.seconds
                scores.stop_at_target(session, sweep, [_merge(session, analysis, news)])
            elif news.state in OPEN:
                analysis.state = news.state
            elif news.state == "failed" and analysis.failures < RETRIES:
                analysis.state, analysis.failures = "queued", analysis.failures + 1
            else:
                analysis.state, analysis.error = "failed", news.error
            states[news.id] = analysis.state
    return states


def _merge(session: Session, analysis: AnalysisRow, news: TrialUpdate) -> str:
    """A stored value stands, unless the request replaces it, and gains its held-out noise.

    Gives the trial's configuration.
    """
    stored = points_of(session, news.id)
    outdated = {p.number for p in stored if without_variant(p.metric) in analysis.replaced_metrics}
    session.execute(delete(MeasurementRow).where(MeasurementRow.number.in_(outdated)))
    kept = {(p.metric, p.step, p.layer): p for p in stored if p.number not in outdated}
    for m in news.measurements:
        if (old := kept.get((m.metric, m.step, m.layer))) and old.held_out != m.held_out:
            completed = update(MeasurementRow).filter_by(number=old.number)
            session.execute(completed.values(held_out=m.held_out and vars(m.held_out)))
    fresh = [m for m in news.measurements if (m.metric, m.step, m.layer) not in kept]
    add_results(session, news.id, fresh, news.artifacts)
    trial = session.scalars(select(TrialRow).where(TrialRow.id == news.id)).one()
    notes = [
        note
        for note in map(Note.model_validate, trial.notes)
        if not (note.kind == "withdrawn" and note.analyser in analysis.analysers)
    ]
    if analysis.replaced_metrics:
        text = (
            f"{record_name(analysis.round)} replaced some analyses; the notes before this one, "
            "and the earlier artefacts, describe the values that it replaced"
        )
        notes += [Note(text=text), *news.notes]
    said = {note.text for note in notes}
    notes += [note for note in news.notes if note.text not in said]
    analysers = trial.analysers | analysis.analysers
    # MLflow can neither change a parameter nor drop a value, so such a trial gets a new run.
    only_adds = all(old.items() <= analysers[name].items() for name, old in trial.analysers.items())
    changes = {} if only_adds and not outdated else with_a_new_run()
    changes |= {"analysers": analysers, "notes": [note.model_dump() for note in notes]}
    changes["incomplete"] = [name for name in trial.incomplete if name not in analysis.analysers]
    change_trials(session, TrialRow.id == news.id, **changes)
    return trial.configuration


def _open_in(sweep_id: str, round_number: int) -> ColumnElement[bool]:
    return open_analyses(sweep_id) & (AnalysisRow.round == round_number)


def _read(db: Database, which: ColumnElement[bool]) -> list[Analysis]:
    return db.records(Analysis, select(AnalysisRow).where(which).order_by(AnalysisRow.number))
