"""Writes what Tune hears from the workers to SQL."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ray.tune import Callback
from ray.tune.experiment import Trial as TuneTrial

from cltheory_service.scheduling import jobs
from cltheory_service.scheduling.context import DriverContext
from cltheory_workers.messages import PackJob, PackReport, TrialUpdate


class Recorder(Callback):
    """An exception here ends the driver, and the supervisor starts another from SQL."""

    def __init__(self, context: DriverContext) -> None:
        self._context = context

    def on_trial_start(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        jobs.start(self._context.db, self._context.sweep.id, job_of(trial))

    def on_trial_result(
        self, iteration: int, trials: Any, trial: TuneTrial, result: dict[str, Any], **info: Any
    ) -> None:
        updates = PackReport.model_validate_json(result["report"]).updates
        jobs.record(self._context.db, self._context.sweep.id, job_of(trial), updates)

    def on_trial_error(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        # Tune has written the reason locally, but not yet where `get_error` looks for it.
        reason = Path(trial.error_file).read_text() if trial.error_file else "Ray gave no reason"
        error = f"the worker died: {reason}"
        updates = [
            TrialUpdate(id=member.id, attempt=member.attempt, state="failed", error=error)
            for member in job_of(trial).trials
        ]
        jobs.record(self._context.db, self._context.sweep.id, job_of(trial), updates)


def job_of(trial: TuneTrial) -> PackJob:
    return PackJob.model_validate_json(trial.config["job"])
