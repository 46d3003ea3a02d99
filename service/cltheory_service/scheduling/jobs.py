"""A sweep's stored work as jobs for workers, and their news back into the store."""

from collections.abc import Sequence

from cltheory_service.labels import describe
from cltheory_service.store import analyses, lifecycle, trials
from cltheory_service.store.database import Database
from cltheory_service.store.records import Sweep, Trial
from cltheory_workers.messages import WEIGHTS, PackJob, TrialJob, TrialUpdate


def next_job(db: Database, sweep: Sweep, storage: str, *, after: int) -> PackJob | None:
    """The first queued pack of the sweep's round whose number is above `after`."""
    if not sweep.round:
        members = lifecycle.next_pack(db, sweep.id, after=after)
        return pack_job(sweep, members, storage) if members else None
    if not (asked := analyses.next_pack(db, sweep, after=after)):
        return None
    members = [trials.get(db, analysis.trial_id) for analysis in asked]
    as_asked = {"pack": asked[0].pack, "analysers": asked[0].analysers}
    job = pack_job(sweep, [trial.model_copy(update=as_asked) for trial in members], storage)
    for trial in job.trials:
        trial.weights = next((a for a in trials.artifacts(db, trial.id) if a.name == WEIGHTS), None)
    return job


def start(db: Database, sweep_id: str, job: PackJob) -> None:
    if job.round:
        analyses.start(db, sweep_id, job.round, job.trials)
    else:
        lifecycle.start(db, sweep_id, job.trials)


def record(db: Database, sweep_id: str, job: PackJob, updates: Sequence[TrialUpdate]) -> None:
    if job.round:
        analyses.record(db, sweep_id, job.round, updates)
    else:
        lifecycle.record(db, sweep_id, updates)


def pack_job(sweep: Sweep, members: Sequence[Trial], storage: str) -> PackJob:
    first = members[0]
    shared = [
        name
        for name in sweep.varying
        if all(trial.parameters.get(name) == first.parameters.get(name) for trial in members)
    ]
    return PackJob(
        number=first.pack,
        label=f"pack {first.pack} ({len(members)} trials) {describe(first.parameters, shared)}",
        trials=[TrialJob.model_validate(trial, from_attributes=True) for trial in members],
        analysers=first.analysers,
        user_data=first.data_hash if first.uses_upload else None,
        storage=storage,
        threads=max(1, int(sweep.resources.cpu)),
        round=sweep.round,
    )
