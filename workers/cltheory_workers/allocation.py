"""What Slurm has given the job that this process is in. Not every site enforces it."""

import contextlib
import os
import re
from typing import NamedTuple

import psutil


class Allocation(NamedTuple):
    """The job's share of this machine."""

    job: str
    cpus: int
    gpus: int
    memory: int | None
    """In bytes. None if it may use all that the machine has."""


def allocation() -> Allocation | None:
    """None outside a job, and in the shell that `salloc` opens on a login node."""
    if not (cpus := _number("SLURM_CPUS_ON_NODE")):
        return None
    # A job that asked for no card may see them all, but Slurm then names none.
    named = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    gpus = _number("SLURM_GPUS_ON_NODE") or sum(
        bool(re.match("[0-9]|GPU-|MIG-", one)) for one in named
    )
    mebibytes = (
        _number("SLURM_MEM_PER_NODE")
        or _number("SLURM_MEM_PER_GPU") * gpus
        or _number("SLURM_MEM_PER_CPU") * cpus
    )
    return Allocation(os.environ.get("SLURM_JOB_ID", ""), cpus, gpus, mebibytes << 20 or None)


def bytes_in_use() -> int:
    """By the processes of this job step. Pages that forks share count for each of them."""
    own, used = psutil.Process(), 0
    step = next((one for one in own.parents() if one.name() == "slurmstepd"), own)
    for process in {own, *step.children(recursive=True)}:
        with contextlib.suppress(psutil.Error):
            memory = process.memory_info()
            used += memory.rss - memory.shared
    return used


def _number(name: str) -> int:
    return int(os.environ.get(name) or 0)
