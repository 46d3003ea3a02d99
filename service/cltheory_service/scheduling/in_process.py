"""Training a sweep in the calling process, one pack at a time, with neither Ray nor MLflow."""

import contextlib
import math
import platform
from collections.abc import Iterator
from dataclasses import dataclass

import psutil
import torch
from threadpoolctl import threadpool_limits

from cltheory_service.cluster.resources import Cluster, Node
from cltheory_service.errors import Unavailable
from cltheory_service.records import Lease, Sweep
from cltheory_service.scheduling.cleanup import tidy
from cltheory_service.scheduling.driver import jobs
from cltheory_service.scheduling.planner import Planner
from cltheory_service.service import SweepService
from cltheory_service.store import lifecycle
from cltheory_workers.messages import PackJob
from cltheory_workers.pack import run_pack


@dataclass(frozen=True)
class ThisProcess(Cluster):
    """It offers just the CPUs that one pack asks for, so that packs are as large as they can be."""

    gpus: int
    cpus: float = 1

    def listed(self) -> list[Node]:
        memory, cpus = psutil.virtual_memory().total, math.ceil(self.cpus)
        return [Node(cpu=cpus, gpu=self.gpus, memory=memory, host=platform.node())]


@contextlib.contextmanager
def as_a_worker_has_torch() -> Iterator[None]:
    """The caller's default dtype, device and grad mode must not reach a trial's numbers."""
    dtype = torch.get_default_dtype()
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_default_dtype, dtype)
        torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(torch.enable_grad())
        yield


def work_off(service: SweepService, sweep_id: str) -> Iterator[None]:
    """Does all the sweep's work, and yields whenever there is news. A part's error is raised."""
    torch.get_num_threads()  # A thread's first call sets its number, and would undo a limit.
    lease, planner = lifecycle.take_over(service.db, sweep_id), Planner(service)
    while True:
        yield
        service.state.check_room()
        if planner.serve(sweep := service.sweep(sweep_id)):
            continue
        if not (job := jobs.next_job(service.db, sweep, service.state.storage.uri)):
            break
        cards = [torch.cuda.current_device()] if sweep.resources.gpu else []
        # Unlike torch.set_num_threads, this limit can be undone in full, and covers NumPy.
        with threadpool_limits(job.threads), torch.random.fork_rng(devices=cards):
            job.threads = torch.get_num_threads()
            yield from _run(service, sweep, lease, job, [*map(str, cards)])
    tidy(service.db, service.state.storage, sweep_id)


def _run(
    service: SweepService, sweep: Sweep, lease: Lease, job: PackJob, cards: list[str]
) -> Iterator[None]:
    db, configuration, halving = service.db, job.trials[0].configuration, None
    if sweep.policy.eta and not job.round:
        from cltheory_service.scheduling.driver.asha import Halving  # Ray is slow to import.

        (halving := Halving(db, sweep)).catch_up(configuration)
    jobs.start(db, lease, job)
    for report in run_pack(job, cards, strict=True):
        if report.storage_fault or report.ruined:
            fatal = "a CUDA error has left this process unable to use its GPU; restart Python"
            raise Unavailable(report.storage_fault or fatal)
        jobs.record(db, lease, job, report.updates)
        if halving and (reason := halving.verdict(configuration)):
            lifecycle.stop_early(db, lease, configuration, reason)
            return
        yield
