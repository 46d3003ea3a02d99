"""`python -m benchmarks.gpu.measure NAME DEVICE` prints one section of the report."""

import itertools
import os
import platform
import sys
from collections.abc import Iterator
from typing import Any

import torch

from benchmarks.images import cifar_like
from benchmarks.loops import IMAGES, RESNET, bare_loop, trainer_loop
from cltheory_core import configure
from cltheory_core.config import TrialConfig

PRECISIONS = ("float32", "bfloat16")


def machine(device: torch.device) -> Iterator[str]:
    versions = f"Python {platform.python_version()}, torch {torch.__version__}"
    yield f"{os.cpu_count()} cores, {platform.machine()}, {versions}."
    if device.type == "cuda":
        try:
            # `is_available` only counts cards. This torch may have no kernels for the one it finds.
            torch.ones(1, device=device).add(1).item()
        except (AssertionError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            sys.exit(f"torch has no usable card ({cause}); `--device cpu` runs without one")
        card = torch.cuda.get_device_properties(device)
        libraries = f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
        yield f"{card.name}, {card.total_memory >> 30} GiB, {libraries}."


def vectors(device: torch.device) -> Iterator[str]:
    steps = 100 if device.type == "cuda" else 10
    return _packing({"dataset": "gaussian", "N": 256}, ["linear", "mlp"], steps, device)


def images(device: torch.device) -> Iterator[str]:
    n, steps = (256, 25) if device.type == "cuda" else (8, 2)
    return _packing(IMAGES | {"N": n}, ["cnn"], steps, device)


def resnet(device: torch.device) -> Iterator[str]:
    small = {"N": 4, "resnet18.stem": "standard"}
    trial, steps = (RESNET, 25) if device.type == "cuda" else (RESNET | small, 1)
    yield f"N = {trial['N']}. Steps timed: {steps}. The trainer's time includes augmentation.\n"
    yield "| precision | ms a step | the bare loop's | speed | loss | the bare loop's |"
    yield "|---" * 6 + "|"
    for precision in PRECISIONS:
        (config,) = _configs(trial | {"precision": precision}, 1, steps)
        _, ours = trainer_loop([config], device)
        _, bare = itertools.islice(bare_loop(config, device, steps), 2)
        times = " | ".join(f"{1000 * one.seconds / steps:.1f}" for one in (ours, bare))
        speed = bare.seconds / ours.seconds
        yield f"| {precision} | {times} | {speed:.2f}x | {ours.loss:.4f} | {bare.loss:.4f} |"


def _packing(
    trial: dict[str, Any], encoders: list[str], steps: int, device: torch.device
) -> Iterator[str]:
    """Each member has its own seed, so the pack shares no draws: the least that packing gains."""
    size = 16 if device.type == "cuda" else 3
    yield f"N = {trial['N']}. Steps timed: {steps}.\n"
    yield f"| encoder | precision | trial-steps a second, alone | in a pack of {size} | gain |"
    yield "|---" * 5 + "|"
    for encoder, precision in itertools.product(encoders, PRECISIONS):
        configs = _configs(trial | {"encoder": encoder, "precision": precision}, size, steps)
        (_, lone), (_, pack) = (trainer_loop(some, device) for some in (configs[:1], configs))
        alone, packed = steps / lone.seconds, size * steps / pack.seconds
        yield f"| {encoder} | {precision} | {alone:,.0f} | {packed:,.0f} | {packed / alone:.1f}x |"


def _configs(trial: dict[str, Any], seeds: int, steps: int) -> list[TrialConfig]:
    """They take `steps` steps to warm up, and as many again to be timed."""
    trial, data = trial | {"steps": 2 * steps, "log_points": 2}, {"images": cifar_like()}
    return [configure(trial, seed=seed, datasets=data) for seed in range(seeds)]


if __name__ == "__main__":
    section = {one.__name__: one for one in (machine, vectors, images, resnet)}[sys.argv[1]]
    for line in section(torch.device(sys.argv[2])):
        print(line, flush=True)
