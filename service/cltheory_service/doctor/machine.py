"""Whether the machine's memory and cards are fit to train on."""

from collections.abc import Iterator
from pathlib import Path

import torch
from ray._private.utils import get_num_cpus

from cltheory_service.cluster.embedded_head import OBJECT_STORE_BYTES
from cltheory_service.doctor.findings import Caution, Finding, gibibytes
from cltheory_service.errors import Unavailable
from cltheory_service.runtime import disk
from cltheory_service.settings import Settings
from cltheory_workers.cards import check_cards
from cltheory_workers.memory import free_bytes
from cltheory_workers.memory_limits import room_within_limits

_STACK_BYTES, _WORKER_BYTES = 2 << 30, 512 << 20
"""Roughly what the service, Ray, MLflow and a driver take, and what a worker on a CPU does."""
_LEAST_ON_A_CARD = 1 << 30


def check_memory(settings: Settings, *, in_use: bool) -> str:
    """With a service `in_use`, what it needs is no longer free, so nothing is asked."""
    free = free_bytes(torch.device("cpu"), 1)
    cpus = 0 if settings.ray_address else settings.cpus or int(get_num_cpus(True))
    limited = free == room_within_limits()
    found = f"{gibibytes(free)} is free" + " under the container's or the job's limit" * limited
    fix = "raise the limit" if limited else "free some memory"
    workers = (free - _STACK_BYTES) // _WORKER_BYTES
    if in_use or workers >= cpus:
        return found
    if workers < 1:
        least = gibibytes(_STACK_BYTES + _WORKER_BYTES * bool(cpus))
        raise Unavailable(f"{found}, and the service needs about {least}; {fix}")
    raise Caution(
        f"{found}, too little for a worker on each of {cpus} CPUs; {fix}, or set "
        f"CLTHEORY_CPUS={workers}"
    )


def check_shared_memory() -> str:
    if (free := disk.free_bytes(Path("/dev/shm"))) < OBJECT_STORE_BYTES:
        raise Caution(
            f"/dev/shm has {free / (1 << 20):.0f} MiB free and Ray wants {OBJECT_STORE_BYTES >> 20}"
            ", so it will use the disk; enlarge it, in Docker with --shm-size=1g"
        )
    return "/dev/shm has room for Ray's object store"


def examine_cards(settings: Settings, *, in_use: bool) -> Iterator[Finding]:
    cards = check_cards(settings.gpus)
    for card in cards.usable:
        name, free = f"GPU {card.id} ({card.name})", gibibytes(card.free_bytes)
        if card.free_bytes >= _LEAST_ON_A_CARD:
            text = f"{name} ran a kernel, and has {free} free"
            yield Finding(subject="GPU", state="ok", text=text)
        else:
            text = f"{name} has only {free} free; nvidia-smi lists the processes that fill it"
            yield Finding(subject="GPU", state="ok" if in_use else "warning", text=text)
    for fault in cards.faults:
        yield Finding(subject="GPU", state="failed", text=fault)
    if cards.faults:
        return
    if len(cards.usable) < (settings.gpus or 0):
        text = (
            f"CLTHEORY_GPUS is {settings.gpus}, and torch sees {len(cards.usable)}; leave it out, "
            "or see what nvidia-smi and CUDA_VISIBLE_DEVICES say"
        )
        yield Finding(subject="GPU", state="failed", text=text)
    elif not cards.usable:
        why = "CLTHEORY_GPUS is 0" if settings.gpus == 0 else "no NVIDIA GPU is visible"
        yield Finding(subject="GPU", state="ok", text=f"{why}, so this machine trains on its CPUs")
