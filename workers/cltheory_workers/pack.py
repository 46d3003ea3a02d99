"""Runs one pack, and turns what happens into updates for the driver."""

from __future__ import annotations

import dataclasses
import functools
import json
import time
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from cltheory_core.analysers.selection import analysers_named
from cltheory_core.config import TrialConfig
from cltheory_core.data.arrays import Arrays
from cltheory_core.data.npz import load_npz
from cltheory_core.resolution import configure
from cltheory_core.training.trainer import Member, PackTrainer
from cltheory_workers.messages import Artifact, PackJob, PackReport, TrialJob, TrialUpdate
from cltheory_workers.provenance import provenance
from cltheory_workers.storage import Storage, dataset_key

_SECONDS_BETWEEN_REPORTS = 1.0


def run_pack(job: PackJob, gpu_ids: Sequence[str] = ()) -> Iterator[PackReport]:
    """Reports, about once a second, until every trial has ended. An exception fails the trials."""
    reporters: list[_Reporter] = []
    try:
        device = _prepare_device(job.threads, gpu_ids)
        configs = [_configure(trial, job) for trial in job.trials]
        trainer = PackTrainer(configs, analysers_named(job.analysers), device)
        for trial, member in zip(job.trials, trainer.members, strict=True):
            if gpu_ids and device.type == "cpu":
                member.notes.append("ran on the CPU: Ray assigned a GPU that torch cannot use")
            origin = provenance(member.config, job, device, gpu_ids)
            reporters.append(_Reporter(job, trial, member, origin))
        reported = -_SECONDS_BETWEEN_REPORTS
        for _ in trainer.run():
            if time.monotonic() - reported >= _SECONDS_BETWEEN_REPORTS:
                yield _report(reporters)
                reported = time.monotonic()
        yield _report(reporters)
    except Exception:
        # The store ignores this for trials that it already knows to have ended.
        error = traceback.format_exc().replace(job.storage, "storage")  # The home may move.
        yield PackReport(
            updates=[
                TrialUpdate(id=trial.id, attempt=trial.attempt, state="failed", error=error)
                for trial in job.trials
            ]
        )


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


def _report(reporters: Sequence[_Reporter]) -> PackReport:
    return PackReport(updates=[reporter.update() for reporter in reporters if not reporter.ended])


class _Reporter:
    """Remembers how much of one member the driver has been told."""

    def __init__(
        self, job: PackJob, trial: TrialJob, member: Member, origin: dict[str, Any]
    ) -> None:
        self._job, self._trial, self._member, self._origin = job, trial, member, origin
        self._measurements_sent = 0
        self.ended = False

    def update(self) -> TrialUpdate:
        member = self._member
        fresh = member.measurements[self._measurements_sent :]
        self._measurements_sent += len(fresh)
        self.ended = member.state != "running"
        return TrialUpdate(
            id=self._trial.id,
            attempt=self._trial.attempt,
            state=member.state,
            step=member.step,
            measurements=fresh,
            notes=member.notes,
            error=member.error,
            provenance=self._origin,
            artifacts=self._save_artifacts() if self.ended else [],
        )

    def _save_artifacts(self) -> list[Artifact]:
        member, trial = self._member, self._trial
        record = {
            **trial.model_dump(exclude={"attempt"}),
            "analysers": self._job.analysers,
            "state": member.state,
            "error": member.error,
            "notes": member.notes,
            "provenance": self._origin,
            "measurements": [dataclasses.asdict(m) for m in member.measurements],
        }
        files = {"trial.json": json.dumps(record, indent=1).encode()}
        if member.state == "finished":
            state = member.learner.state_dict()
            weights = {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}
            files["weights.safetensors"] = safetensors.torch.save(weights)
        storage = Storage(self._job.storage)
        return [storage.save_artifact(trial.id, trial.attempt, *file) for file in files.items()]
