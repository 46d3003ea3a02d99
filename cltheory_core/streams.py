"""Random streams. Each derives from a trial's seed and a purpose, and from nothing else."""

import hashlib
from typing import Literal, TypeAlias

import torch

Purpose: TypeAlias = Literal[
    "initialisation",
    "batches",
    "views",
    "objective",
    "held_out",
    "references",
    "analysis",
    "calibration",
    "validation",
    "outliers",
    "training_set",
]


def stream_seed(seed: int, purpose: Purpose) -> int:
    """A seed for torch that is unrelated to that of any other trial seed or purpose."""
    digest = hashlib.sha256(f"{seed}/{purpose}".encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1


def stream(seed: int, purpose: Purpose, device: torch.device) -> torch.Generator:
    """A fresh generator at the start of that stream."""
    return torch.Generator(device).manual_seed(stream_seed(seed, purpose))


def normal(generator: torch.Generator, *shape: int) -> torch.Tensor:
    """Standard normal draws on the generator's device."""
    return torch.randn(shape, generator=generator, device=generator.device)


def uniform(generator: torch.Generator, *shape: int) -> torch.Tensor:
    """Draws from [0, 1) on the generator's device."""
    return torch.rand(shape, generator=generator, device=generator.device)


def permutation(generator: torch.Generator, n: int) -> torch.Tensor:
    """A random order of 0 to n - 1 on the generator's device."""
    return torch.randperm(n, generator=generator, device=generator.device)
