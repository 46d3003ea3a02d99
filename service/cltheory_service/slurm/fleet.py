"""Keeps as many worker jobs as the service can use. A job that is idle ends by itself."""

import contextlib
import math
import time
from collections.abc import Callable, Mapping

from cltheory_service.cluster.pools import Pool
from cltheory_service.cluster.resources import NodeState
from cltheory_service.errors import Conflict
from cltheory_service.slurm.jobs import Job, Jobs

_MOST_DUDS, _LOG_LINES, _MINUTES_OF_REST = 3, 12, 10


class Fleet:
    """Slurm's queue is the truth. Its methods raise `Unavailable` if Slurm refuses or is silent."""

    def __init__(
        self,
        jobs: Jobs,
        pool: Pool,
        say: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._jobs, self._pool, self._say, self._clock = jobs, pool, say, clock
        self._queue = jobs.listed()
        self._admitted, self._excused = set[str](), set[str]()
        """A job of neither kind that ends is a dud."""
        self._duds, self._resting_until, self.trouble = 0, -math.inf, ""

    def offer(self) -> Pool:
        pending = [job for job in self._queue if job.pending]
        words = [f"{started} started"] if (started := len(self._queue) - len(pending)) else []
        words += [f"{len(pending)} queued ({pending[0].reason})"] if pending else []
        status = self.trouble or " and ".join(words) or "no job is queued yet"
        ids = [job.id for job in self._queue]
        return self._pool.model_copy(update={"jobs": ids, "status": status[:300]})

    def review(self, states: Mapping[str | None, NodeState]) -> None:
        """`states` are those of the service's nodes, by job.

        Raises `Conflict` if the first few jobs are all duds, since each costs the user's hours.
        """
        before = self._queue
        for job in (job.id for job in before if job.id not in self._admitted):
            if states.get(job) in ("ready", "leaving"):
                self._admitted.add(job)
                self._duds = 0
                self._say(f"Job {job} takes trials.")
            elif states.get(job) == "refused":
                self._jobs.cancel([job])
        self._queue = self._jobs.listed() if before else []
        left = {job.id for job in self._queue}
        for ended in (job for job in before if job.id not in left):
            self._bury(ended)

    def adjust(self, wanted: int) -> None:
        if wanted and not self._queue:  # An sbatch that timed out may have been accepted.
            self._queue = self._jobs.listed()
        while len(self._queue) < wanted and self._clock() >= self._resting_until:
            self._queue.append(Job(job := self._jobs.submit(), True, "just submitted"))
            self._say(f"Submitted job {job}.")
        pending = [job.id for job in reversed(self._queue) if job.pending]
        surplus = pending[: max(0, len(self._queue) - wanted)]
        self._jobs.cancel(surplus, only_if_pending=True)
        self._excused.update(surplus)

    def excuse(self) -> None:
        """While the service is out of reach, its jobs may start and leave for want of it."""
        self._excused.update(job.id for job in self._queue)

    def release(self) -> None:
        self._jobs.cancel(ids := [job.id for job in self._jobs.listed()])
        if ids:
            self._say(f"Cancelled {', '.join(ids)}. Their packs save checkpoints as they end.")

    def _bury(self, job: Job) -> None:
        if job.id in self._admitted | self._excused:
            self._say(f"Job {job.id} has ended.")
            return
        log = self._jobs.log(job.id)
        ending = f"There is no {log}: it was cancelled in the queue, or its node lacks that folder."
        with contextlib.suppress(FileNotFoundError):
            lines = log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
            ending = "\n  ".join([f"{log} ends:", *lines])
        self._say(f"Job {job.id} ended before it could take trials. {ending}")
        self._duds += 1
        if self._duds < _MOST_DUDS:
            return
        cause = f"{self._duds} jobs in a row took no trials"
        if not self._admitted:
            raise Conflict(f"{cause}; mend the cause in their logs")
        self._resting_until = self._clock() + 60 * _MINUTES_OF_REST
        self._say(
            f"{cause}, so none is submitted for {_MINUTES_OF_REST} minutes. "
            "If one machine is at fault, add --sbatch=--exclude=HOST."
        )
