"""A sweep's stored work as jobs for workers, and their news back into the store."""

import contextlib
import logging
from collections.abc import Collection, Sequence

from cltheory_service.errors import NotFound
from cltheory_service.records import OPEN, Lease, Sweep, Trial
from cltheory_service.results.labels import describe
from cltheory_service.store import analyses, lifecycle, trials
from cltheory_service.store.database import Database
from cltheory_workers.messages import WEIGHTS, PackJob, TrialJob, TrialUpdate
from cltheory_workers.storage import StorageError, checkpoint_folder, open_storage

logger = logging.getLogger(__name__)


def unless_ended() -> contextlib.suppress:
    """To a write by the drivers' own role, a sweep that has ended looks deleted."""
    return contextlib.suppress(NotFound)


def next_job(
    db: Database, sweep: Sweep, storage: str, taken: Collection[PackJob] = ()
) -> PackJob | None:
    """The first queued pack that is not among those taken. Analyses are quick, so come first."""
    if asked := analyses.next_pack(db, sweep.id, [job.number for job in taken if job.round]):
        as_asked = {
            "pack": asked[0].pack,
            "analysers": asked[0].analysers,
            "failures": asked[0].failures,
        }
        members = [trials.get(db, one.trial_id).model_copy(update=as_asked) for one in asked]
        job = pack_job(sweep, members, storage)
        job.round, job.workers = asked[0].round, 1
        for trial in job.trials:
            trial.weights = {a.name: a for a in trials.artifacts(db, trial.id)}.get(WEIGHTS)
        return job
    members = lifecycle.next_pack(db, sweep.id, [job.number for job in taken if not job.round])
    return pack_job(sweep, members, storage) if members else None


def start(db: Database, lease: Lease, job: PackJob) -> None:
    with unless_ended():
        if job.round:
            analyses.start(db, lease, job.round, job.trials)
        else:
            lifecycle.start(db, lease, job.trials)


def is_wanted(db: Database, job: PackJob) -> bool:
    """False once all its work has been cancelled."""
    if job.round:
        last = (analyses.of_trial(db, trial.id)[-1:] for trial in job.trials)
        return any(one.state in OPEN for found in last for one in found)
    return not trials.ids_in(db, job.sweep_id, ["running"]).isdisjoint(t.id for t in job.trials)


def record(
    db: Database, lease: Lease, job: PackJob, updates: Sequence[TrialUpdate]
) -> dict[str, str]:
    """Gives the new state of each trial, or analysis, that the news was still in time for."""
    states = {}
    with unless_ended():
        if job.round:
            states = analyses.record(db, lease, job.round, updates)
        else:
            states = lifecycle.record(db, lease, updates)
    for news in (news for news in updates if states.get(news.id, "running") != "running"):
        state = states[news.id]
        if state not in ("queued", "failed"):
            with contextlib.suppress(StorageError):  # They go when the driver ends.
                open_storage(job.storage).remove(checkpoint_folder(job.sweep_id, news.id))
        facts = news.model_dump(include={"attempt", "step", "error"})
        logger.log(
            logging.WARNING if news.error else logging.INFO,
            "%s %s",
            "analysis" if job.round else "trial",
            "requeued" if state == "queued" else state,
            extra={"sweep_id": job.sweep_id, "trial_id": news.id, **facts},
        )
    return states


def pack_job(sweep: Sweep, members: Sequence[Trial], storage: str) -> PackJob:
    first = members[0]
    shared = [
        name
        for name in sweep.varying
        if all(trial.parameters.get(name) == first.parameters.get(name) for trial in members)
    ]
    return PackJob(
        sweep_id=sweep.id,
        number=first.pack,
        label=f"pack {first.pack} ({len(members)} trials) {describe(first.parameters, shared)}",
        trials=[TrialJob.model_validate(trial, from_attributes=True) for trial in members],
        analysers=first.analysers,
        user_data=first.data_hash if first.uses_upload else None,
        storage=storage,
        threads=max(1, int(sweep.resources.cpu)),
        gpu_share=sweep.resources.gpu or 1,
        workers=sweep.resources.workers,
        rungs=first.rungs,
        keep_state=sweep.is_settling,
        time_limit=sweep.policy.time_limit,
    )
