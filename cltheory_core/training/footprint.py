"""Rough costs of one trial, for sizing packs."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cltheory_core.config import TrialConfig
from cltheory_core.encoders.base import Encoder
from cltheory_core.objectives.tiles import LOGITS_PER_TILE

_FLOPS_PER_INPUT_VALUE = 200  # Drawing and augmenting a value, in the time that matmul would take.


@dataclass(frozen=True)
class Footprint:
    bytes: int
    flops: int


def footprint(config: TrialConfig) -> Footprint:
    """Peak training memory and total training arithmetic, to within a small factor."""
    shape, n, d = config.dataset.info.shape, config.training.N, config.training.d
    weights, activations, products = _trace(config.encoder, shape, d)
    inputs = 2 * n * math.prod(shape)
    floats = 4 * weights + 4 * inputs + 2 * (2 * n * activations) + 3 * min(n**2, LOGITS_PER_TILE)
    per_step = 6 * (2 * n * products + n**2 * d) + _FLOPS_PER_INPUT_VALUE * inputs
    return Footprint(bytes=4 * floats, flops=per_step * config.training.steps)


@functools.lru_cache(maxsize=1024)
def _trace(encoder: Encoder, shape: tuple[int, ...], d: int) -> tuple[int, int, int]:
    """Weights, and activations and multiplications per sample. The meta device allocates none."""
    activations = products = 0

    def count(layer: nn.Module, _: Any, output: Tensor) -> None:
        nonlocal activations, products
        activations += output.numel()
        if isinstance(layer, nn.Linear | nn.Conv2d):
            products += output.numel() * math.prod(layer.weight.shape[1:])

    with torch.device("meta"):
        network = encoder.build(shape, d).eval()
        for layer in network.modules():
            if not any(True for _ in layer.children()):
                layer.register_forward_hook(count)
        network(torch.empty(1, *shape))
    return sum(weight.numel() for weight in network.parameters()), activations, products
