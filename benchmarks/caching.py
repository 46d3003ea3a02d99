"""The memory and the time of a ResNet-18's step at a large N, with gradient caching."""

import multiprocessing
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import torch

from benchmarks.findings import Finding, at_most
from benchmarks.images import cifar_like
from benchmarks.loops import RESNET
from cltheory_core import configure
from cltheory_core.training.trainer import PackTrainer


class Step(NamedTuple):
    bytes: int
    """The peak: torch's on a card, or else the whole process's."""
    seconds: float


def second_step(trial: dict[str, Any], device_type: str) -> Step:
    """The first has made the optimiser's state. On a CPU it takes a process of its own."""
    if device_type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        return _measure(trial, torch.device(device_type))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, trial, torch.device(device_type)).result()


def _measure(trial: dict[str, Any], device: torch.device) -> Step:
    trainer = PackTrainer([configure(trial, datasets={"images": cifar_like()})], [], device)
    clock = time.perf_counter if device.type == "cuda" else time.process_time
    for _ in range(2):
        began = clock()
        trainer._update()
        trainer._sound()  # It waits for the device.
    seconds = clock() - began
    if device.type == "cuda":
        return Step(torch.cuda.max_memory_allocated(device), seconds)
    return Step(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10, seconds)


def against_a_small_batch() -> Iterator[Finding]:
    small = second_step(RESNET | {"N": 128}, "cpu")
    large = second_step(RESNET | {"N": 2048, "micro_batch": 128}, "cpu")
    measure = "ResNet-18 at N = 2,048 in chunks of 128, over N = 128"
    sizes = f"{large.bytes >> 20:,} and {small.bytes >> 20:,} MiB"
    yield at_most(f"{measure}: memory", large.bytes / small.bytes, 1.5, sizes)
    yield Finding(f"{measure}: CPU time a sample", f"{large.seconds / small.seconds / 16:.2f}x")
