"""`python -m benchmarks.gpu.measure NAME DEVICE` prints one section of the report."""

import functools
import itertools
import os
import platform
import sys
from collections.abc import Iterator
from typing import Any

import torch

from benchmarks.caching import second_step
from benchmarks.images import cifar_like
from benchmarks.loops import IMAGES, RESNET, Stretch, bare_loop, trainer_loop
from benchmarks.teams import trained, trained_together
from cltheory_core import configure
from cltheory_core.config import TrialConfig

PRECISIONS = ("float32", "tf32", "bfloat16")


def machine(device: torch.device) -> Iterator[str]:
    versions = f"Python {platform.python_version()}, torch {torch.__version__}"
    yield f"{os.cpu_count()} cores, {platform.machine()}, {versions}."
    if device.type == "cuda":
        try:
            # `is_available` only counts cards. This torch may have no kernels for the one it finds.
            torch.ones(1, device=device).add(1).item()
        except (AssertionError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            sys.exit(f"torch has no usable GPU ({cause}); `--device cpu` runs without one")
        card = torch.cuda.get_device_properties(device)
        libraries = f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
        yield f"{card.name}, {card.total_memory >> 30} GiB, {libraries}."


def vectors(device: torch.device) -> Iterator[str]:
    size, steps = (64, 100) if device.type == "cuda" else (4, 5)
    trials = {e: {"dataset": "gaussian", "N": 256, "encoder": e} for e in ("linear", "mlp")}
    return _packing(trials, size, steps, device)


def images(device: torch.device) -> Iterator[str]:
    n, size, steps = (256, 16, 25) if device.type == "cuda" else (8, 4, 1)
    trials = {f"cnn, {p}": IMAGES | {"N": n, "encoder": "cnn", "precision": p} for p in PRECISIONS}
    return _packing(trials, size, steps, device)


def resnet(device: torch.device) -> Iterator[str]:
    small = {"N": 4, "resnet18.stem": "standard"}
    trial, steps = (RESNET, 20) if device.type == "cuda" else (RESNET | small, 1)
    yield f"N = {trial['N']}. Steps timed: {steps}. The trainer's time includes augmentation.\n"
    yield "| precision | graph | ms a step | the bare loop's | speed | loss | the bare loop's |"
    yield "|---" * 7 + "|"
    for precision in PRECISIONS:
        (config,) = _configs(trial | {"precision": precision}, 1, steps)
        _, bare = itertools.islice(bare_loop(config, device, steps), 2)
        for capture in _captures(device):
            ours = _timed([config], device, capture=capture)
            times = " | ".join(f"{1000 * one.seconds / steps:.1f}" for one in (ours, bare))
            figures = f"{bare.seconds / ours.seconds:.2f}x | {ours.loss:.4f} | {bare.loss:.4f}"
            yield f"| {precision} | {capture} | {times} | {figures} |"


def caching(device: torch.device) -> Iterator[str]:
    small, trial = (128, RESNET) if device.type == "cuda" else (4, IMAGES | {"encoder": "cnn"})
    yield "| N | micro_batch | peak MiB | ms a sample |"
    yield "|---" * 4 + "|"
    sizes = [(small, None), (16 * small, small)] + [(64 * small, small)] * (device.type == "cuda")
    for n, chunk in sizes:
        step = second_step(trial | {"N": n, "micro_batch": chunk}, device.type)
        yield f"| {n} | {chunk} | {step.bytes >> 20:,} | {1000 * step.seconds / n:.3f} |"


def team(device: torch.device) -> Iterator[str]:
    """Two processes against one. An untrained ResNet magnifies rounding, so two steps decide."""
    if (on_cards := device.type == "cuda") and torch.cuda.device_count() < 2:
        yield "Not run: NCCL needs two GPUs, and this machine has one."
        return
    trial = (RESNET if on_cards else IMAGES | {"encoder": "cnn", "N": 8}) | {"optimiser": "sgd"}
    chunks = None, trial["N"] // 4
    packs = [_configs(trial | {"micro_batch": chunk}, 1, steps=1) for chunk in chunks]
    yield f"On {'NCCL' if on_cards else 'gloo'}, at N = {trial['N']}. The times include set-up.\n"
    yield "| micro_batch | losses of one process | of two | seconds of one | of two |"
    yield "|---" * 5 + "|"
    for chunk, pack, two in zip(
        chunks, packs, trained_together(packs, device.type, 2)[0], strict=True
    ):
        one = trained(pack, device)
        losses = " | ".join(", ".join(f"{x:.5f}" for x in run["losses"]) for run in (one, two))
        yield f"| {chunk} | {losses} | {one['seconds']:.1f} | {two['seconds']:.1f} |"
        torch.testing.assert_close(two["losses"][:2], one["losses"][:2], rtol=1e-4, atol=0)


def _packing(
    trials: dict[str, dict[str, Any]], size: int, steps: int, device: torch.device
) -> Iterator[str]:
    """A grid shares the draws of its few seeds. Where each member has its own, none is shared."""
    yield f"Trial-steps a second, in packs of {size}. Steps timed: {steps}.\n"
    yield "| trial | graph | alone | a grid, packed | gain | all seeds, packed | gain |"
    yield "|---" * 7 + "|"
    for (name, trial), capture in itertools.product(trials.items(), _captures(device)):
        seeds = _configs(trial, size, steps)
        points = itertools.product((0.1, 0.2, 0.5, 1), (0.2, 0.4, 0.6, 0.8))
        cells = [trial | {"temperature": t, "augmentation_strength": s} for t, s in points]
        grid = [c for cell in cells[: size // 4] for c in _configs(cell, 4, steps)]
        alone, *packed = (
            len(pack) * steps / _timed(pack, device, capture=capture).seconds
            for pack in (seeds[:1], grid, seeds)
        )
        gains = " | ".join(f"{rate:,.0f} | {rate / alone:.1f}x" for rate in packed)
        yield f"| {name} | {capture} | {alone:,.0f} | {gains} |"


def _captures(device: torch.device) -> list[bool]:
    return [False, True] if device.type == "cuda" else [False]


def _timed(configs: list[TrialConfig], device: torch.device, *, capture: bool) -> Stretch:
    """The second of four stretches. The first warms up, and the third captures a graph anew."""
    _, timed = itertools.islice(trainer_loop(configs, device, capture=capture), 2)
    return timed


def _configs(trial: dict[str, Any], seeds: int, steps: int) -> list[TrialConfig]:
    trial, data = trial | {"steps": 4 * steps, "log_points": 4}, {"images": _images()}
    return [configure(trial, seed=seed, datasets=data) for seed in range(seeds)]


_images = functools.cache(cifar_like)

if __name__ == "__main__":
    section = {one.__name__: one for one in (machine, vectors, images, resnet, caching, team)}[
        sys.argv[1]
    ]
    for line in section(torch.device(sys.argv[2])):
        print(line, flush=True)
