"""Stored trials as a job for a worker."""

from collections.abc import Sequence

from cltheory_service.labels import describe
from cltheory_service.store.records import Sweep, Trial
from cltheory_workers.messages import PackJob, TrialJob


def pack_job(sweep: Sweep, trials: Sequence[Trial], storage: str) -> PackJob:
    first = trials[0]
    shared = [
        name
        for name in sweep.varying
        if all(trial.parameters.get(name) == first.parameters.get(name) for trial in trials)
    ]
    return PackJob(
        label=f"pack {first.pack} ({len(trials)} trials) {describe(first.parameters, shared)}",
        trials=[TrialJob.model_validate(trial, from_attributes=True) for trial in trials],
        analysers=first.analysers,
        user_data=first.data_hash if first.uses_upload else None,
        storage=storage,
        threads=max(1, int(sweep.resources.cpu)),
    )
