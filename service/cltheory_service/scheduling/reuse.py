"""Copying finished work in place of redoing it. A copy owns its files, so outlives the original."""

import logging
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from cltheory_core.configuration.analysers import all_metrics
from cltheory_core.metrics import Measurement, without_variant
from cltheory_service.errors import NotFound
from cltheory_service.records import PlannedTrial, Trial
from cltheory_service.results.charts import charts_by_analyser
from cltheory_service.store import copies, trials
from cltheory_service.store.database import Database
from cltheory_workers.messages import WEIGHTS, TrialJob, TrialUpdate, record_name
from cltheory_workers.record import record_file
from cltheory_workers.storage import Storage

logger = logging.getLogger(__name__)

_VERSION = version("cltheory")


def find_originals(db: Database, planned: Sequence[PlannedTrial], device: str) -> list[str | None]:
    """For each, the id of the finished trial that leaves it least to do, if any can serve.

    Each type of device draws other batches from one seed, so a copy must not cross between them.
    """
    found = copies.originals(db, [trial.fingerprint for trial in planned])

    def best(trial: PlannedTrial) -> str | None:
        fit = [one for one in found.get(trial.fingerprint, ()) if _serves(one, trial)]
        fit = [one for one in fit if (one.provenance or {}).get("device", "cpu") == device]
        return min(fit, key=lambda one: len(_missing(one, trial))).id if fit else None

    return [best(trial) for trial in planned]


def copy(db: Database, storage: Storage, trial: Trial) -> None:
    """If the original has since been deleted, changed or damaged, the trial trains after all."""
    names = {"sweep_id": trial.sweep_id, "trial_id": trial.id}
    try:
        original = trials.get(db, str(trial.reused_from))
        stored = {artifact.name: artifact for artifact in trials.artifacts(db, original.id)}
        weights = storage.read(stored[WEIGHTS].key, stored[WEIGHTS].sha256)
        charts, points = (
            charts_by_analyser(db, storage, original.id),
            trials.points(db, original.id),
        )
        if (
            not _serves(original, trial)
            or trials.get(db, original.id).analysers != original.analysers
        ):
            raise NotFound(f"{original.id} has been analysed again")
    except (NotFound, OSError, KeyError, ValueError) as error:
        logger.warning("cannot be copied, so will train", extra=names | {"error": error})
        copies.abandon(db, trial)
        return
    missing, known = _missing(original, trial), all_metrics()
    kept = {name: options for name, options in trial.analysers.items() if name not in missing}
    wanted = {name for name, (_, owner) in known.items() if owner in (None, *kept)}
    news = TrialUpdate(
        id=trial.id,
        attempt=trial.attempt,
        state="finished",
        step=original.step,
        measurements=[
            Measurement(p.metric, p.step, p.layer, p.value, p.held_out)
            for p in points
            if without_variant(p.metric) in wanted
        ],
        notes=[note for note in original.notes if note.analyser in (None, *kept)],
        provenance={"trained_as": original.id} | (original.provenance or {}),
    )
    job = TrialJob.model_validate(trial, from_attributes=True)
    record = record_file(job, kept, news, {name: charts.get(name, []) for name in kept})
    files = {record_name(0): record, WEIGHTS: weights}
    news.artifacts = [storage.save_artifact(trial.id, trial.attempt, *f) for f in files.items()]
    copies.complete(db, trial, news, missing)
    logger.info("trial copied from %s", original.id, extra=names)


def _serves(original: Trial, trial: PlannedTrial) -> bool:
    """Stored weights give neither other points of a curve, nor an analysis in mid-training."""
    if any(note.kind == "doubtful" for note in original.notes):
        return False
    same_curves = original.parameters["log_points"] == trial.parameters["log_points"]
    return same_curves and not any(one["steps"] for one in _missing(original, trial).values())


def _missing(original: Trial, trial: PlannedTrial) -> dict[str, dict[str, Any]]:
    """An analysis is copied if its options and our version match: another may measure more."""
    current = (original.provenance or {}).get("versions", {}).get("cltheory") == _VERSION
    done = original.sound_analysers if current else {}
    return {name: options for name, options in trial.analysers.items() if done.get(name) != options}
