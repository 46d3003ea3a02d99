"""A configuration's mean over seeds of its sweep's metric, and stopping trials because of it."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from sqlalchemy import ColumnElement, exists, func, select
from sqlalchemy.orm import Session

from cltheory_core.notes import Note
from cltheory_core.parameter_names import referents
from cltheory_service.collecting import grouped
from cltheory_service.records import OPEN, Policy, Sweep
from cltheory_service.results.expression import parse_expression
from cltheory_service.store.database import Database
from cltheory_service.store.tables import AnalysisRow, MeasurementRow, SweepRow, TrialRow
from cltheory_service.store.transitions import cut_short, open_trials


@dataclass(frozen=True)
class Score:
    mean: float | None
    """None unless every seed finished with the value: the survivors alone would flatter it."""
    settled: bool
    """Whether its trials and their analyses have all ended."""
    poor: bool
    """Whether a seed diverged or was stopped early, which speaks against the configuration."""


def final(db: Database, sweep: Sweep) -> dict[str, Score]:
    """By configuration."""
    with db.read() as session:
        return _final(session, sweep.policy, TrialRow.sweep_id == sweep.id)


def at_rungs(
    db: Database, sweep: Sweep, configurations: Collection[str] | None = None
) -> dict[str, list[float]]:
    """For each configuration, or for all, its mean at each rung that all its seeds have reached."""
    t = TrialRow
    which = t.sweep_id == sweep.id
    if configurations is not None:
        which &= t.configuration.in_(configurations)
    seeds = defaultdict(list)
    with db.read() as session:
        values = _values(session, sweep.policy, which)
        for row in session.execute(select(t.id, t.configuration, t.rungs).where(which)):
            seeds[row.configuration].append([values.get((row.id, step)) for step in row.rungs])
    found: dict[str, list[float]] = {configuration: [] for configuration in seeds}
    for configuration, curves in seeds.items():
        for rung in zip(*curves, strict=False):
            if None in rung:
                break
            found[configuration].append(fmean(rung))
    return found


def copies_made(db: Database, sweep_id: str) -> int:
    made = (TrialRow.sweep_id == sweep_id) & (TrialRow.state == "finished")
    return db.scalar(select(func.count(TrialRow.reused_from)).where(made)) or 0


def has_finished_seed(db: Database, sweep_id: str, configuration: str) -> bool:
    its = (TrialRow.sweep_id == sweep_id) & (TrialRow.configuration == configuration)
    return bool(db.scalar(select(exists().where(its, TrialRow.state == "finished"))))


def stop_at_target(session: Session, sweep: SweepRow, configurations: Collection[str]) -> None:
    """If one of these has reached the metric's target, no further trial starts."""
    policy = Policy.model_validate(sweep.policy)
    if policy.target is None or not configurations:
        return
    which = (TrialRow.sweep_id == sweep.id) & TrialRow.configuration.in_(configurations)
    sign = 1 if policy.goal == "minimize" else -1
    for score in _final(session, policy, which).values():
        if score.mean is not None and sign * score.mean <= sign * policy.target:
            sweep.unproposed = 0
            reason = f"not started: {policy.metric} has reached its target of {policy.target:g}"
            stop(session, open_trials(sweep.id) & TrialRow.started_at.is_(None), reason)


def stop(session: Session, which: ColumnElement[bool], reason: str) -> None:
    note, begun = Note(text=reason).model_dump(), TrialRow.started_at.is_not(None)
    cut_short(session, which & ~begun, "stopped", notes=[note])
    for row in session.execute(select(TrialRow.id, TrialRow.notes).where(which, begun)).all():
        cut_short(session, TrialRow.id == row.id, "stopped", notes=[*row.notes, note])


def _final(session: Session, policy: Policy, which: ColumnElement[bool]) -> dict[str, Score]:
    t, a = TrialRow, AnalysisRow
    values = _values(session, policy, which & (MeasurementRow.step == t.steps))
    analysing = exists().where(a.trial_id == t.id, a.state.in_(OPEN)).label("analysing")
    query = select(t.id, t.steps, t.configuration, t.state, analysing).where(which)
    seeds = grouped(session.execute(query.order_by(t.seed)), lambda row: row.configuration)
    return {configuration: _score(rows, values) for configuration, rows in seeds.items()}


def _values(
    session: Session, policy: Policy, which: ColumnElement[bool]
) -> dict[tuple[str, int], float]:
    """The sweep's metric, by trial and step."""
    t, m = TrialRow, MeasurementRow
    wanted = m.metric.in_(policy.reads or [policy.metric])
    rows = session.execute(
        select(m.trial_id, m.step, m.metric, m.value).join(t).where(wanted, which)
    )
    if not (policy.reads and policy.metric):
        return {(row.trial_id, row.step): row.value for row in rows}
    expression, found = parse_expression(policy.metric, "metric.name"), {}
    points = grouped(rows, lambda row: (row.trial_id, row.step))
    each = select(t.id, t.parameters).join(m).where(m.metric == policy.reads[0], which)
    parameters = {row.id: row.parameters for row in session.execute(each)}
    for (trial, step), some in points.items():
        own = parameters.get(trial, {})
        known = {name: own[key] for name in expression.names for key in referents(name, own)}
        known |= {row.metric: row.value for row in some}
        if {*expression.names} <= known.keys() and math.isfinite(value := expression(known)):
            found[trial, step] = float(value)
    return found


def _score(seeds: list[Any], values: Mapping[tuple[str, int], float]) -> Score:
    places = [(row.id, row.steps) for row in seeds if row.state == "finished"]
    found = [values[place] for place in places if place in values]
    return Score(
        mean=fmean(found) if len(found) == len(seeds) else None,
        settled=not any(row.state in OPEN or row.analysing for row in seeds),
        poor=any(row.state in ("diverged", "stopped") for row in seeds),
    )
