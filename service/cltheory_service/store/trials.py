"""Reading trials, their measurements and their artefacts."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, case, func, or_, select
from sqlalchemy.orm import Session

from cltheory_core.metrics import HeldOut, Measurement, without_variant
from cltheory_service.errors import NotFound
from cltheory_service.records import Point, Trial
from cltheory_service.store.database import Database
from cltheory_service.store.sweeps import HIDDEN_SWEEPS
from cltheory_service.store.tables import ArtifactRow, MeasurementRow, TrialRow
from cltheory_workers.messages import Artifact

_BATCH = 500


def get(db: Database, trial_id: str) -> Trial:
    if found := db.records(Trial, select(TrialRow).where(TrialRow.id == trial_id, _of(()))):
        return found[0]
    raise NotFound(f"there is no trial {trial_id!r}; GET /v1/sweeps/ID/trials lists them")


def of_sweep(
    db: Database, sweep_id: str, *, after: int = 0, limit: int | None = None
) -> list[Trial]:
    with db.read() as session:
        return _batch(session, _of([sweep_id]), after, limit)


def with_measurements(
    db: Database,
    sweep_ids: Sequence[str],
    *,
    step: int | None,
    after: int = 0,
    last_seed: int | None = None,
    ids: Collection[str] | None = None,
    metrics: Collection[str] | None = None,
) -> Iterator[tuple[Trial, list[Measurement]]]:
    """The trials of these sweeps (or of all), with their measurements at step 0 and at `step`.

    None means each trial's own last step, and for `ids` and `metrics` all.
    """
    m, among = MeasurementRow, _of(sweep_ids)
    # No join for the last step: PostgreSQL would plan it as a scan of all the trials.
    query = select(m.trial_id, m.metric, m.step, m.layer, m.value, m.held_out).order_by(m.number)
    if last_seed is not None:
        among &= TrialRow.seed <= last_seed
    if ids is not None:
        among &= TrialRow.id.in_(ids)
    if metrics is not None:
        names = {*map(without_variant, metrics)}
        variants = (m.metric.startswith(f"{name}:", autoescape=True) for name in names)
        query = query.where(or_(m.metric.in_(names), *variants))
    while True:
        with db.read() as session:
            batch = _batch(session, among, after, _BATCH)
            found: dict[str, list[Measurement]] = {trial.id: [] for trial in batch}
            last = {t.id: t.steps if step is None else step for t in batch}
            wanted = m.trial_id.in_(found) & m.step.in_({0, *last.values()})
            rows: Sequence[Any] = session.connection().execute(query.where(wanted)).all()
        for trial_id, metric, at, layer, value, blocks in rows:
            if at in (0, last[trial_id]):
                held_out = HeldOut(**blocks) if blocks else None
                found[trial_id].append(Measurement(metric, at, layer, value, held_out))
        yield from ((trial, found[trial.id]) for trial in batch)
        if len(batch) < _BATCH:
            return
        after = batch[-1].number


def _batch(
    session: Session, among: ColumnElement[bool], after: int, limit: int | None
) -> list[Trial]:
    query = select(TrialRow.__table__).where(among, TrialRow.number > after)  # Without the ORM.
    rows = session.execute(query.order_by(TrialRow.number).limit(limit))
    names = [*rows.keys()]
    return [Trial.model_validate(dict(zip(names, row, strict=True))) for row in rows]


def configurations(db: Database, sweep_id: str) -> list[tuple[dict[str, Any], str | None]]:
    """Each one's parameters, and the id of one of its finished trials if it has any."""
    t = TrialRow
    finished = func.min(case((t.state == "finished", t.id)))
    each = select(func.min(t.number).label("first"), finished.label("id"))
    firsts = each.where(t.sweep_id == sweep_id).group_by(t.configuration).subquery()
    query = select(t.parameters, firsts.c.id).join(firsts, t.number == firsts.c.first)
    with db.read() as session:
        return [(parameters, one) for parameters, one in session.execute(query.order_by(t.number))]


def _of(sweep_ids: Sequence[str]) -> ColumnElement[bool]:
    whose = TrialRow.sweep_id
    return whose.in_(sweep_ids) if sweep_ids else whose.not_in(HIDDEN_SWEEPS)


def count(db: Database, sweep_ids: Sequence[str]) -> int:
    return db.scalar(select(func.count()).where(_of(sweep_ids))) or 0


def count_by_seed(db: Database, sweep_id: str) -> dict[int, int]:
    """In the order of the seeds."""
    query = select(TrialRow.seed, func.count()).where(_of([sweep_id])).group_by(TrialRow.seed)
    with db.read() as session:
        return dict(session.execute(query.order_by(TrialRow.seed)).all())


def points_of(
    session: Session, trial_id: str, *, after: int = 0, from_step: int = 0
) -> list[Point]:
    """A trial's measurements, in the order in which they were recorded."""
    m = MeasurementRow
    wanted = (m.trial_id == trial_id) & (m.number > after) & (m.step >= from_step)
    query = select(m.__table__).where(wanted).order_by(m.number)  # Rows, without the ORM's cost.
    return [Point.model_validate(row) for row in session.execute(query)]


def artifacts_of(session: Session, trial_id: str) -> list[Artifact]:
    query = select(ArtifactRow).where(ArtifactRow.trial_id == trial_id).order_by(ArtifactRow.name)
    return [Artifact.model_validate(row, from_attributes=True) for row in session.scalars(query)]


def points(db: Database, trial_id: str) -> list[Point]:
    with db.read() as session:
        return points_of(session, trial_id)


def series(
    db: Database, trial_ids: Sequence[str], metric: str | None = None
) -> dict[str, dict[str, dict[int, float]]]:
    """For this metric or every one, and each of these trials, the values by step, in order."""
    m, found = MeasurementRow, dict[str, dict[str, dict[int, float]]]()
    query = select(m.metric, m.trial_id, m.step, m.value).order_by(m.step, m.number)
    if metric is not None:
        query = query.where(m.metric == metric)
    with db.read() as session:
        for start in range(0, len(trial_ids), _BATCH):
            batch = trial_ids[start : start + _BATCH]
            for name, trial_id, step, value in session.execute(query.where(m.trial_id.in_(batch))):
                found.setdefault(name, {}).setdefault(trial_id, {})[step] = value
    return found


def curves(db: Database, trial_ids: Sequence[str], metric: str) -> dict[str, dict[int, float]]:
    return series(db, trial_ids, metric).get(metric, {})


def artifacts(db: Database, trial_id: str) -> list[Artifact]:
    with db.read() as session:
        return artifacts_of(session, trial_id)


def ids_in(db: Database, sweep_id: str, states: Sequence[str]) -> set[str]:
    query = select(TrialRow.id).where(TrialRow.sweep_id == sweep_id, TrialRow.state.in_(states))
    with db.read() as session:
        return set(session.scalars(query))
