"""A driver's decisions: which pack goes out, what its news means, and when it must make way."""

import contextlib
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from cltheory_service.records import Lease
from cltheory_service.runtime import disk
from cltheory_service.scheduling.cleanup import tidy
from cltheory_service.scheduling.driver import jobs
from cltheory_service.scheduling.driver.asha import Halving
from cltheory_service.store import grants, lifecycle, sweeps
from cltheory_service.store.database import Database
from cltheory_workers.messages import PackJob, PackReport, TrialUpdate, alike
from cltheory_workers.storage import StorageError, open_storage

SECONDS_TO_MAKE_WAY = 10
"""A worker that has not saved its pack by then is killed, and the pack goes back to its checkpoint.

The time doubles with each such kill in a row, so that even a very slow step gets done in the end.
"""
SECONDS_OF_GRACE = 30
"""Beyond its time limit, for a worker to notice that by itself."""
SECONDS_IDLE, SECONDS_BUSY = 60, 3600
"""A silent worker has hung once it has been idle for the first, or has spun for the second.

Both grow with the longest silence that has ended in a report, and with each failure in a row.
"""
_SECONDS_BETWEEN_REVIEWS, _SECONDS_UNWATCHED = 0.25, 20
_MOST_EVICTIONS = 10
_HUNG = (
    "a worker hung and was killed; its trials went back to their checkpoints, and the service's "
    "log names them"
)


class Worker(Protocol):
    def wind_up(self) -> None: ...

    def is_idle(self) -> bool | None:
        """Whether it has been so for the last few seconds. None until that is known."""

    def nodes(self) -> Collection[str]:
        """The ids of those on which it and its team run."""

    def kill(self) -> None: ...


@dataclass
class _Flight:
    job: PackJob
    worker: Worker | None = None
    heard_at: float = 0
    asked_at: float | None = None
    killed: bool = False
    evacuating: bool = False
    """Whether one of its nodes is leaving the cluster."""
    reports: int = 0
    longest_silence: float = 0
    stirred_at: float = 0

    def hear(self, now: float) -> None:
        self.longest_silence = max(self.longest_silence, now - self.heard_at)
        self.heard_at, self.reports = now, self.reports + 1

    def kill(self) -> None:
        self.killed = True
        if self.worker:
            self.worker.kill()

    def has_hung(self, worker: Worker, now: float) -> bool:
        if (silence := now - self.heard_at) < _SECONDS_UNWATCHED:
            return False
        if (idle := worker.is_idle()) is False:
            self.stirred_at = now
        # At first it may wait for another's download, and nothing says how long a step takes.
        most_idle = max(SECONDS_IDLE * (1 if self.reports else 5), 5 * self.longest_silence)
        most_busy = max(SECONDS_BUSY * (1 if self.reports > 2 else 24), 100 * self.longest_silence)
        lenience = 4 ** max(trial.failures for trial in self.job.trials)
        idled = min(silence, now - self.stirred_at) if idle else 0
        return bool(idled > lenience * most_idle or silence > lenience * most_busy)


class Dispatcher:
    """Packs are known by their Tune trial's id. An exception ends the driver; another starts."""

    def __init__(
        self,
        db: Database,
        lease: Lease,
        storage: str,
        checkpoint_seconds: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._db, self._lease, self._storage, self._clock = db, lease, storage, clock
        self._checkpoint_seconds = checkpoint_seconds
        self.sweep = sweeps.get(db, lease.sweep_id)
        self._halving = Halving(db, self.sweep) if self.sweep.policy.eta else None
        self._flights: dict[str, _Flight] = {}
        self._slots, self._reviewed_at = 0, float("-inf")
        self.leaving: Callable[[], Collection[str]] = list
        """Gives the ids of the nodes that are leaving the cluster."""

    @property
    def finished(self) -> bool:
        return not (self._flights or self._slots)

    @property
    def is_full(self) -> bool:
        return len(self._flights) >= self._slots

    def hand_out(self, key: str) -> PackJob | None:
        self.review(at_once=not self._flights)
        if self.is_full:
            return None
        self.sweep = sweeps.get(self._db, self.sweep.id)
        taken = [flight.job for flight in self._flights.values()]
        if job := jobs.next_job(self._db, self.sweep, self._storage, taken):
            job.checkpoint_seconds = self._checkpoint_seconds
            self._flights[key] = _Flight(job)
        return job

    def withdraw(self, key: str) -> None:
        """Take back a pack that has not started."""
        self._flights.pop(key, None)

    def started(self, key: str, worker: Worker) -> None:
        flight = self._flights[key]
        flight.worker, flight.heard_at = worker, self._clock()
        jobs.start(self._db, self._lease, flight.job)

    def heard(self, key: str, report: PackReport) -> bool:
        """Whether the pack goes on."""
        flight = self._flights[key]
        flight.hear(self._clock())
        if not flight.killed and (report.storage_fault or report.ruined):
            self._evict(flight, report)
        if flight.killed:
            return True  # Until Tune sees its worker die: it would reuse that of a stopped pack.
        job, steps = flight.job, {news.step for news in report.updates}
        halving = None if job.round or steps.isdisjoint(job.rungs) else self._halving
        if halving:
            halving.catch_up(job.trials[0].configuration)
        states = jobs.record(self._db, self._lease, job, report.updates)
        if halving and (reason := halving.verdict(job.trials[0].configuration)):
            with jobs.unless_ended():
                lifecycle.stop_early(self._db, self._lease, job.trials[0].configuration, reason)
            with contextlib.suppress(StorageError):
                tidy(self._db, open_storage(self._storage), self.sweep.id)
        elif "running" in states.values():
            return True
        if flight.evacuating:  # Or Tune would hand its worker the next pack.
            flight.kill()
            return True
        del self._flights[key]
        return False

    def died(self, key: str, reason: str) -> None:
        if (flight := self._flights.pop(key, None)) and not flight.killed:
            error, exhausted = f"the worker died: {reason}", "OutOfMemoryError" in reason
            news = alike(flight.job.trials, state="failed", error=error, out_of_memory=exhausted)
            if flight.evacuating:
                news = _left_behind(flight.job)
            jobs.record(self._db, self._lease, flight.job, news)

    def evacuate(self, leaving: Collection[str]) -> None:
        """Packs on these nodes save their checkpoints, and may take until the node is gone."""
        for flight in self._flights.values() if leaving else ():
            if (worker := flight.worker) and not (flight.evacuating or flight.killed):
                flight.evacuating = any(node in leaving for node in worker.nodes())
                if flight.evacuating and flight.reports:
                    worker.wind_up()
                elif flight.evacuating:  # It has nothing to save, and its team may never start.
                    jobs.record(self._db, self._lease, flight.job, _left_behind(flight.job))
                    flight.kill()

    def review(self, *, at_once: bool = False) -> None:
        """Read the sweep's slots. The newest packs beyond them make way."""
        now = self._clock()
        if not at_once and now < self._reviewed_at + _SECONDS_BETWEEN_REVIEWS:
            return
        self._reviewed_at = now
        full = disk.is_full(open_storage(self._storage).folder)
        self._slots = 0 if full else grants.slots_of(self._db, self._lease)
        # After the slots, which fall when a node leaves. Otherwise a pack elsewhere would make way.
        self.evacuate(self.leaving())
        present = (f for f in self._flights.values() if not (f.killed or f.evacuating))
        staying = [flight for flight in present if flight.asked_at is None]
        for flight in staying[self._slots :]:
            if flight.worker:
                flight.asked_at = now
                flight.worker.wind_up()
        for flight in self._flights.values():
            if flight.worker and not flight.killed:
                self._enforce(flight, flight.worker, now)

    def _evict(self, flight: _Flight, report: PackReport) -> None:
        """Its worker goes too, or Tune would hand it the next pack."""
        news = report.updates
        if report.storage_fault:
            news = alike(flight.job.trials, state="queued", error=report.storage_fault)
        jobs.record(self._db, self._lease, flight.job, news)
        flight.kill()

    def _enforce(self, flight: _Flight, worker: Worker, now: float) -> None:
        job, silence = flight.job, now - flight.heard_at
        patience = SECONDS_TO_MAKE_WAY * 2 ** job.trials[0].evictions
        if job.time_limit and silence > job.time_limit * len(job.trials) + SECONDS_OF_GRACE:
            error = (
                f"TimeoutError: the time limit of {job.time_limit:g} s passed, and the worker hung"
            )
            jobs.record(self._db, self._lease, job, alike(job.trials, state="failed", error=error))
        elif not job.round and flight.asked_at is not None and now > flight.asked_at + patience:
            jobs.record(self._db, self._lease, job, alike(job.trials, state="queued"))
        elif flight.has_hung(worker, now):
            error = f"the worker hung: it sent no report for {silence:,.0f} s"
            jobs.record(self._db, self._lease, job, alike(job.trials, state="failed", error=error))
            with jobs.unless_ended():
                lifecycle.warn(self._db, self._lease, _HUNG)
        elif silence < SECONDS_TO_MAKE_WAY or jobs.is_wanted(self._db, job):
            return
        flight.kill()


def _left_behind(job: PackJob) -> list[TrialUpdate]:
    """A pack that its node did not wait for has not failed, unless no node ever waits for it."""
    if job.trials[0].evictions < _MOST_EVICTIONS:
        return alike(job.trials, state="queued")
    error = "its nodes kept leaving before it could save a checkpoint; give Slurm's jobs more time"
    return alike(job.trials, state="failed", error=error)
