"""Storing a sweep that ran elsewhere. It is never scheduled, and never mirrored."""

from collections.abc import Callable, Sequence

from sqlalchemy import insert, select

from cltheory_service.imports.format import BundledSweep, BundledTrial
from cltheory_service.records import Origin, Policy, Sweep
from cltheory_service.store import sweeps
from cltheory_service.store.database import Database
from cltheory_service.store.tables import (
    HIDDEN,
    ArtifactRow,
    MeasurementRow,
    SweepRow,
    TrialRow,
    now,
)
from cltheory_workers.messages import Artifact


def key_of(sweep: BundledSweep, digest: str) -> str:
    """Equal for two imports of the same results."""
    return (sweeps.TABLE_KEY if sweep.is_table else sweeps.IMPORT_KEY) + digest


def earlier(db: Database, key: str) -> Sweep | None:
    found = db.records(Sweep, select(SweepRow).filter_by(idempotency_key=key))
    return found[0] if found else None


def create(
    db: Database,
    sweep_id: str,
    sweep: BundledSweep,
    trials: Sequence[BundledTrial],
    *,
    origin: Origin,
    key: str,
    owner: str,
    files: Callable[[int, str], Sequence[Artifact]],
) -> Sweep:
    """It appears whole or not at all. If another took the key meanwhile, that one is given.

    `files` saves the artefacts of the trial that has this place and this id.
    """
    own = sweep.model_dump(exclude={"state", "plugins", "claims"})
    own |= {"id": sweep_id, "owner": owner, "policy": Policy(origin=origin).model_dump()}
    rows_each = 1 + sum(len(trial.measurements) for trial in trials) // len(trials)
    try:
        with db.write() as session:
            session.add(SweepRow(state=HIDDEN, **own))
        for places, _ in db.batches(range(len(trials)), max(1, rows_each // 4)):
            batch = {f"{sweep_id}-{place}": place for place in places}
            artifacts = {trial_id: files(place, trial_id) for trial_id, place in batch.items()}
            _add(db, sweep_id, {one: trials[place] for one, place in batch.items()}, artifacts)
        with db.write(exclusive=True) as session:
            if not (row := session.scalar(select(SweepRow).filter_by(idempotency_key=key))):
                row = session.scalars(select(SweepRow).filter_by(id=sweep_id)).one()
                row.state, row.idempotency_key, row.ended_at = sweep.state, key, now()
            return Sweep.model_validate(row)
    finally:
        sweeps.purge(db, sweep_id)  # Only if it is still hidden.


def _add(
    db: Database,
    sweep_id: str,
    trials: dict[str, BundledTrial],
    artifacts: dict[str, Sequence[Artifact]],
) -> None:
    """The trials get no `started_at`, which keeps them from the mirror."""
    time = now()
    rows = {
        TrialRow: [
            trial.model_dump(exclude={"measurements", "charts"})
            | {"id": trial_id, "sweep_id": sweep_id, "pack": 0, "ended_at": time}
            for trial_id, trial in trials.items()
        ],
        MeasurementRow: [
            value.model_dump() | {"trial_id": trial_id, "recorded_at": time}
            for trial_id, trial in trials.items()
            for value in trial.measurements
        ],
        ArtifactRow: [
            artifact.model_dump() | {"trial_id": trial_id}
            for trial_id, own in artifacts.items()
            for artifact in own
        ],
    }
    with db.write() as session:
        for table, values in rows.items():
            if values:
                session.connection().execute(insert(table), values)
