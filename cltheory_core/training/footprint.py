"""Rough costs of one trial, for sizing packs."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cltheory_core.config import TrialConfig
from cltheory_core.encoders.base import Encoder
from cltheory_core.encoders.frozen import Outline
from cltheory_core.encoders.projector import build_network
from cltheory_core.training_options import Training

_FLOPS_PER_INPUT_VALUE = 200  # Drawing and augmenting a value, in the time that matmul would take.
_USES_OF_A_FROZEN_WEIGHT = 50  # At about 150 places in an image, with no backward pass.
_SHAPING = {"d", "projector", "projector_width", "projector_depth"}


@dataclass(frozen=True)
class Footprint:
    bytes: int
    flops: int


def footprint(config: TrialConfig) -> Footprint:
    """Peak training memory and total training arithmetic, to within a small factor."""
    shape, n, d = config.dataset.info.shape, config.training.N, config.training.d
    layers = config.training.model_dump(include=_SHAPING)
    weights, activations, products = _trace(config.encoder, shape, Training(**layers))
    rows = round(config.objective.batch_recipe().passes * n)
    inputs, loss = rows * math.prod(shape), config.objective.cost(n, d)
    floats = 4 * weights + 4 * inputs + 2 * (rows * activations) + loss.floats
    per_step = 6 * (rows * products + loss.products) + _FLOPS_PER_INPUT_VALUE * inputs
    return Footprint(bytes=4 * floats, flops=per_step * max(1, config.training.steps))


def resident_bytes(config: TrialConfig) -> int:
    """Of the stored samples that a pack keeps on its device."""
    data = config.dataset.info
    held = 0 if data.streamed else (data.train_size or 0) + (data.held_out_size or 0)
    return 4 * math.prod(data.shape) * held


@functools.lru_cache(maxsize=1024)
def _trace(encoder: Encoder, shape: tuple[int, ...], layers: Training) -> tuple[int, int, int]:
    """Weights, and activations and multiplications per sample. The meta device allocates none."""
    activations = products = 0

    def count(layer: nn.Module, _: Any, output: Tensor) -> None:
        nonlocal activations, products
        activations += output.numel()
        if isinstance(layer, nn.Linear | nn.Conv2d):
            products += output.numel() * math.prod(layer.weight.shape[1:])
        if isinstance(layer, Outline):
            products += _USES_OF_A_FROZEN_WEIGHT * layer.bulk.numel()

    with torch.device("meta"):
        network = build_network(encoder, shape, layers).eval()
        for layer in network.modules():
            if not any(True for _ in layer.children()):
                layer.register_forward_hook(count)
        network(torch.empty(1, *shape))
    return sum(weight.numel() for weight in network.parameters()), activations, products
