"""Keeps as many worker jobs as the service can use. A job that is idle ends by itself."""

import contextlib
from collections.abc import Callable, Mapping

from cltheory_service.cluster.pools import Pool
from cltheory_service.cluster.resources import NodeState
from cltheory_service.errors import Conflict
from cltheory_service.slurm.jobs import Job, Jobs

_MOST_DUDS, _LOG_LINES = 3, 12


class Keeper:
    """Slurm's queue is the truth. Its methods raise `Unavailable` if Slurm refuses or is silent."""

    def __init__(self, jobs: Jobs, pool: Pool, say: Callable[[str], None]) -> None:
        self._jobs, self._pool, self._say = jobs, pool, say
        self._queue = jobs.listed()
        self._excused: set[str] = set()
        """Those whose end is no fault: they have been admitted, or were no longer wanted."""
        self._duds, self.trouble = 0, ""

    def offer(self) -> Pool:
        pending = [job for job in self._queue if job.pending]
        words = [f"{started} started"] if (started := len(self._queue) - len(pending)) else []
        words += [f"{len(pending)} queued ({pending[0].reason})"] if pending else []
        status = self.trouble or (f"jobs: {', '.join(words)}" if words else "no job is queued yet")
        ids = [job.id for job in self._queue]
        return self._pool.model_copy(update={"jobs": ids, "status": status[:300]})

    def review(self, states: Mapping[str | None, NodeState]) -> None:
        """`states` are those of the service's nodes, by job.

        Raises `Conflict` once several jobs in a row have been of no use, since each has a cost.
        """
        before = [job.id for job in self._queue]
        for job in before:
            if states.get(job) in ("ready", "leaving") and job not in self._excused:
                self._excused.add(job)
                self._duds = 0
                self._say(f"Job {job} takes trials.")
        self._jobs.cancel(
            [job for job in before if states.get(job) == "refused" and job not in self._excused]
        )
        self._queue = self._jobs.listed() if before else []
        for job in sorted({*before} - {job.id for job in self._queue}):
            self._bury(job)

    def adjust(self, wanted: int) -> None:
        while len(self._queue) < wanted:
            self._queue.append(Job(job := self._jobs.submit(), True, "just submitted"))
            self._say(f"Submitted job {job}.")
        pending = [job.id for job in self._queue if job.pending]
        surplus = pending[::-1][: len(self._queue) - wanted]
        self._jobs.cancel(surplus, only_if_pending=True)
        self._excused.update(surplus)

    def release(self) -> None:
        self._jobs.cancel(ids := [job.id for job in self._jobs.listed()])
        if ids:
            self._say(f"Cancelled {', '.join(ids)}. Their packs save checkpoints as they end.")

    def _bury(self, job: str) -> None:
        if job in self._excused:
            self._say(f"Job {job} has ended.")
            return
        log = self._jobs.log(job)
        ending = f"There is no {log}: it was cancelled in the queue, or its node lacks that folder."
        with contextlib.suppress(FileNotFoundError):
            lines = log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
            ending = "\n  ".join([f"{log} ends:", *lines])
        self._say(f"Job {job} ended before it could take trials. {ending}")
        self._duds += 1
        if self._duds >= _MOST_DUDS:
            raise Conflict(
                f"{self._duds} jobs in a row took no trials; mend the cause in their logs"
            )
