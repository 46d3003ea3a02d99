"""What a reader needs to know of where and how a number was made."""

import functools
import platform
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import torch

from cltheory_core.config import NUMERICS_VERSION, TrialConfig
from cltheory_core.configuration.analysers import analysers_named
from cltheory_core.notes import Note
from cltheory_workers.messages import PackJob


def provenance(
    config: TrialConfig, job: PackJob, device: torch.device, gpu_ids: Sequence[str]
) -> dict[str, Any]:
    on_gpu = device.type == "cuda"
    versions = _versions() | config.versions
    for analyser in analysers_named(job.analysers):
        versions |= analyser.versions()
    return {
        "versions": versions,
        "numerics_version": NUMERICS_VERSION,
        "data_hash": config.data_hash,
        "device": device.type,
        "device_name": torch.cuda.get_device_name(device) if on_gpu else platform.machine(),
        "gpu_ids": list(gpu_ids),
        "threads": torch.get_num_threads(),
        "workers": job.workers,
        "platform": platform.platform(),
        "host": platform.node(),
        "pack": [trial.id for trial in job.trials],
    }


def note_unused_gpu(notes: list[Note], device: torch.device, gpu_ids: Sequence[str]) -> None:
    note = Note(text="ran on the CPU: Ray assigned a GPU that torch cannot use")
    if gpu_ids and device.type == "cpu" and note not in notes:
        notes.append(note)


@functools.cache
def _versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("cltheory", "numpy", "scipy", "ray")}
    return {**packages, "torch": str(torch.__version__), "python": platform.python_version()}
