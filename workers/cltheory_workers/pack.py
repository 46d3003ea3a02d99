"""Runs one pack, and turns what happens into updates for the driver."""

from __future__ import annotations

import functools
import hashlib
import time
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

import safetensors.torch
import torch

from cltheory_core.analysers.selection import analysers_named
from cltheory_core.config import TrialConfig
from cltheory_core.data.arrays import Arrays
from cltheory_core.data.npz import load_npz
from cltheory_core.resolution import configure
from cltheory_core.training.member import Member, analyse_stored
from cltheory_core.training.trainer import PackTrainer
from cltheory_workers.messages import PackJob, PackReport, TrialJob, TrialUpdate
from cltheory_workers.provenance import provenance
from cltheory_workers.reporter import Reporter
from cltheory_workers.storage import Storage, dataset_key

_SECONDS_BETWEEN_REPORTS = 1.0


def run_pack(job: PackJob, gpu_ids: Sequence[str] = ()) -> Iterator[PackReport]:
    """Reports, about once a second, until every trial has ended. An exception fails the trials."""
    try:
        device = _prepare_device(job.threads, gpu_ids)
        yield from (_analyse if job.round else _train)(job, device, gpu_ids)
    except Exception:
        # The store ignores this for trials that it already knows to have ended.
        yield PackReport(updates=_failures(job, job.trials))


def _train(job: PackJob, device: torch.device, gpu_ids: Sequence[str]) -> Iterator[PackReport]:
    configs = [_configure(trial, job) for trial in job.trials]
    trainer = PackTrainer(configs, analysers_named(job.analysers), device)
    pairs = zip(job.trials, trainer.members, strict=True)
    reporters = [_reporter(job, trial, member, device, gpu_ids) for trial, member in pairs]
    reported = -_SECONDS_BETWEEN_REPORTS
    for _ in trainer.run():
        if time.monotonic() - reported >= _SECONDS_BETWEEN_REPORTS:
            yield _report(reporters)
            reported = time.monotonic()
    yield _report(reporters)


def _analyse(job: PackJob, device: torch.device, gpu_ids: Sequence[str]) -> Iterator[PackReport]:
    """A report for each trial. One whose weights are lost or damaged fails alone."""
    analysers, source = analysers_named(job.analysers), None
    for index, trial in enumerate(job.trials):
        try:
            config = _configure(trial, job)
            source = source or config.dataset.open(device)
            member = analyse_stored(config, _weights(trial, job), analysers, source)
            updates = [_reporter(job, trial, member, device, gpu_ids).update()]
        except Exception:
            updates = _failures(job, [trial])
        waiting = job.trials[index + 1 :]
        updates += [TrialUpdate(id=t.id, attempt=t.attempt, state="running") for t in waiting]
        yield PackReport(updates=updates)


def _weights(trial: TrialJob, job: PackJob) -> dict[str, torch.Tensor]:
    if trial.weights is None:
        raise RuntimeError("the trial has no stored weights")
    content = Storage(job.storage).path(trial.weights.key).read_bytes()
    if hashlib.sha256(content).hexdigest() != trial.weights.sha256:
        raise RuntimeError(f"{trial.weights.key} has changed since the trial stored it")
    return safetensors.torch.load(content)


def _reporter(
    job: PackJob, trial: TrialJob, member: Member, device: torch.device, gpu_ids: Sequence[str]
) -> Reporter:
    if gpu_ids and device.type == "cpu":
        member.notes.append("ran on the CPU: Ray assigned a GPU that torch cannot use")
    return Reporter(job, trial, member, provenance(member.config, job, device, gpu_ids))


def _failures(job: PackJob, trials: Sequence[TrialJob]) -> list[TrialUpdate]:
    error = traceback.format_exc().replace(job.storage, "storage")  # The home may move.
    return [TrialUpdate(id=t.id, attempt=t.attempt, state="failed", error=error) for t in trials]


def _prepare_device(threads: int, gpu_ids: Sequence[str]) -> torch.device:
    torch.set_num_threads(threads)
    # A worker with no GPU assigned may still see them all, so Ray's word decides.
    if not (gpu_ids and torch.cuda.is_available()):
        return torch.device("cpu")
    torch.cuda.empty_cache()  # The last pack's memory, for others on a shared GPU.
    return torch.device("cuda")


def _configure(trial: TrialJob, job: PackJob) -> TrialConfig:
    datasets = {}
    if job.user_data is not None:
        path = Storage(job.storage).path(dataset_key(job.user_data))
        datasets[trial.parameters["dataset"]] = _load(path)
    config = configure(trial.parameters, seed=trial.seed, datasets=datasets)
    if config.fingerprint != trial.fingerprint:
        raise RuntimeError(
            "this worker's numerics version or data differ from those that the trial was planned "
            "with; submit the sweep again"
        )
    return config


@functools.lru_cache(maxsize=1)
def _load(path: Path) -> Arrays:
    return load_npz(path)


def _report(reporters: Sequence[Reporter]) -> PackReport:
    return PackReport(updates=[reporter.update() for reporter in reporters if not reporter.ended])
