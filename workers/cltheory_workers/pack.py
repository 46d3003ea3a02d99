"""Runs one pack, and turns what happens into updates for the driver."""

import functools
import time
import traceback
from collections.abc import Callable, Iterator, Sequence

import safetensors.torch
import torch

from cltheory_core.analysers.base import Analyser
from cltheory_core.analysers.second_dataset import with_uploads
from cltheory_core.config import TrialConfig
from cltheory_core.configuration.analysers import analysers_named
from cltheory_core.configuration.resolve import configure
from cltheory_core.data.user import Content, content_name
from cltheory_core.training.member import analyse_stored
from cltheory_core.training.team import ALONE, Team
from cltheory_core.training.trainer import PackTrainer
from cltheory_workers.checkpoints import Checkpoints
from cltheory_workers.faults import fatal_cuda_error, is_out_of_memory
from cltheory_workers.memory import advising_on_memory, free_bytes, members_that_fit
from cltheory_workers.messages import PackJob, PackReport, TrialJob, alike
from cltheory_workers.node import cache_folder, local_storage, storage_fault
from cltheory_workers.pack_run import PackRun
from cltheory_workers.provenance import note_unused_gpu, provenance
from cltheory_workers.reporter import Reporter
from cltheory_workers.uploads import load_upload


def run_pack(
    job: PackJob,
    gpu_ids: Sequence[str] = (),
    winding_up: Callable[[], bool] = lambda: False,
    *,
    strict: bool = False,
    join: Callable[[torch.device], Team] = lambda device: ALONE,
) -> Iterator[PackReport]:
    """Reports, about once a second, until no trial is running. An exception fails the trials.

    Once `winding_up` is true, the unfinished trials are saved and given back. If `strict`, an
    exception is raised instead, unless it is for want of memory or time. `join` gives this
    process's team, of which all but the first report only if they fail.
    """
    if fatal := fatal_cuda_error():  # From a kernel that was still running as the last pack ended.
        yield PackReport(updates=alike(job.trials, state="queued", error=fatal), ruined=True)
        return
    try:
        device = _prepare_device(job.threads, gpu_ids)
        if job.round:
            yield from _analyse(job, device, gpu_ids, winding_up, strict)
        elif (team := join(device)).rank:
            _follow(job, device, team)
        else:
            yield from _train(job, device, gpu_ids, winding_up, team)
        return
    except Exception as error:
        if strict and not (is_out_of_memory(error) or isinstance(error, TimeoutError)):
            raise
        # The store ignores this for trials that it already knows to have ended.
        fault = storage_fault(job.storage)
        report = _failed(job, job.trials, error)
        if report.ruined:  # Told at once, because freeing the pack's memory may abort the process.
            yield report
            return
    # Out here, the traceback no longer holds the pack's memory.
    yield PackReport(updates=[], storage_fault=fault) if fault else report


def _train(
    job: PackJob,
    device: torch.device,
    gpu_ids: Sequence[str],
    winding_up: Callable[[], bool],
    team: Team,
) -> Iterator[PackReport]:
    """As many as fit into the free memory. The first report gives the others back.

    A pack under early termination stays whole, because its seeds are judged together. So
    does a team's.
    """
    configs = [_configure(trial, job) for trial in job.trials]
    analysers = _analysers(job)
    free = free_bytes(device, job.gpu_share)
    fitting = members_that_fit(configs[0], free, analysers)
    kept = len(configs) if job.rungs or team.size > 1 else fitting
    surplus = alike(job.trials[kept:], state="queued", surplus=True)
    job = job.model_copy(update={"trials": job.trials[:kept]})
    with advising_on_memory(configs[0], free, team.size):
        run = PackRun(job, configs[:kept], analysers, device, gpu_ids, team)
        for report in run.run(winding_up):
            yield PackReport(updates=report.updates + surplus)
            surplus = []


def _follow(job: PackJob, device: torch.device, team: Team) -> None:
    """The same steps as the team's first process, which alone analyses, saves and reports."""
    configs = [_configure(trial, job) for trial in job.trials]
    with advising_on_memory(configs[0], free_bytes(device, job.gpu_share), team.size):
        trainer = PackTrainer(configs, [], device, team=team)
        Checkpoints(job, trainer, device.type)
        for _ in trainer.run():
            pass


def _analyse(
    job: PackJob,
    device: torch.device,
    gpu_ids: Sequence[str],
    winding_up: Callable[[], bool],
    strict: bool,
) -> Iterator[PackReport]:
    """A report for each trial. One that fails does so alone, even if it ruins the worker."""
    analysers, source = _analysers(job), None
    for index, trial in enumerate(job.trials):
        if winding_up():
            yield PackReport(updates=alike(job.trials[index:], state="queued"))
            return
        began, rest = time.monotonic(), job.trials[index + 1 :]
        try:
            config = _configure(trial, job)
            source = source or config.dataset.open(device)
            member = analyse_stored(config, _weights(trial, job), analysers, source, jackknife=True)
            note_unused_gpu(member.notes, device, gpu_ids)
            reporter = Reporter(job, trial, member, provenance(config, job, device, gpu_ids))
            updates = [reporter.update(member.step, time.monotonic() - began)]
        except Exception as error:
            if strict or storage_fault(job.storage):
                raise
            report = _failed(job, [trial], error)
            if report.ruined:
                yield PackReport(updates=report.updates + alike(rest, state="queued"), ruined=True)
                return
            updates = report.updates
        yield PackReport(updates=updates + alike(rest, state="running"))


def _weights(trial: TrialJob, job: PackJob) -> dict[str, torch.Tensor]:
    if trial.weights is None:
        raise RuntimeError("the trial has no stored weights")
    content = local_storage(job.storage).read(trial.weights.key, trial.weights.sha256)
    return safetensors.torch.load(content)


def _failed(job: PackJob, trials: Sequence[TrialJob], error: Exception) -> PackReport:
    trace = "".join(traceback.format_exception(error))
    # Kernels run behind the host, so a later call raises, and may even blame the memory.
    if fatal := fatal_cuda_error():
        trace += (
            f"{fatal}. This is fatal, so the worker was replaced. The traceback may show a later "
            "call than the faulty one; CUDA_LAUNCH_BLOCKING=1 on the worker makes it exact.\n"
        )
    portable = trace.replace(job.storage, "storage")  # The home may move.
    exhausted = is_out_of_memory(error) and not fatal
    news = alike(trials, state="failed", error=portable, out_of_memory=exhausted)
    return PackReport(updates=news, ruined=bool(fatal))


def _prepare_device(threads: int, gpu_ids: Sequence[str]) -> torch.device:
    if threads != torch.get_num_threads():  # Even the same number changes how MKL uses them.
        torch.set_num_threads(threads)
    # A worker with no GPU assigned may still see them all, so Ray's word decides.
    if not (gpu_ids and torch.cuda.is_available()):
        return torch.device("cpu")
    torch.cuda.empty_cache()  # The last pack's memory, for others on a shared GPU.
    return torch.device("cuda")


def _configure(trial: TrialJob, job: PackJob) -> TrialConfig:
    datasets = {}
    if job.user_data is not None:
        datasets[content_name(trial.parameters)] = _load(job.storage, job.user_data)
    config = configure(trial.parameters, seed=trial.seed, datasets=datasets)
    if config.fingerprint != trial.fingerprint:
        raise RuntimeError(
            "this worker's numerics version or data differ from those that the trial was planned "
            "with; submit the sweep again"
        )
    return config


def _analysers(job: PackJob) -> list[Analyser]:
    return with_uploads(analysers_named(job.analysers), {}, functools.partial(_load, job.storage))


@functools.lru_cache(maxsize=2)  # A trial's data, and its outliers.
def _load(storage: str, digest: str) -> Content:
    return load_upload(local_storage(storage), digest, cache_folder())
