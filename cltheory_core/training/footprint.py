"""Rough costs of one trial, for sizing packs."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from cltheory_core.config import TrialConfig
from cltheory_core.encoders.base import Encoder
from cltheory_core.encoders.frozen import Outline
from cltheory_core.encoders.projector import build_network
from cltheory_core.training_options import Training

USABLE = 0.8
"""The share of a memory that a footprint may fill, since it is rough."""
_FLOPS_PER_INPUT_VALUE = 200  # Drawing and augmenting a value, in the time that matmul would take.
_USES_OF_A_FROZEN_WEIGHT = 50  # At about 150 places in an image, with no backward pass.
_SHAPING = {"d", "projector", "projector_width", "projector_depth"}


@dataclass(frozen=True)
class Footprint:
    bytes: int
    flops: int


def footprint(config: TrialConfig, workers: int = 1) -> Footprint:
    """Each worker's peak training memory and total arithmetic, to within a small factor."""
    data, training, recipe = config.dataset.info, config.training, config.objective.batch_recipe()
    n, d, chunk = training.N, training.d, training.micro_batch
    free = config.encoder.has_free_vectors
    shape = (n,) if free else (max(data.widths),) if data.widths else data.shape
    layers = training.model_dump(include=_SHAPING | ({"N"} if free else set()))
    weights, activations, products = _trace(config.encoder, shape, Training(**layers))
    rows, weights = round(recipe.passes * n), weights * max(1, len(data.widths))
    held = min(rows, 2 * chunk) if chunk else math.ceil(rows / workers)
    # A small view is cut from one of full size.
    inputs = (rows + (recipe.small.copies * n if recipe.small else 0)) * math.prod(shape)
    loss = config.objective.cost(n, d)
    floats = 4 * weights + 4 * inputs + 2 * (held * activations) + loss.floats
    floats += 3 * (training.train_size or 0) * math.prod(data.shape)  # Most of it while drawing.
    passes = (8 if chunk else 6) * rows * products // workers
    per_step = passes + 6 * loss.products + _FLOPS_PER_INPUT_VALUE * inputs
    return Footprint(bytes=4 * floats, flops=per_step * max(1, training.steps))


def micro_batch_within(config: TrialConfig, room: float, workers: int = 1) -> int | None:
    """The largest power of 2, under the present size, with which training takes so many bytes."""
    size = config.training.micro_batch or math.ceil(config.training.N / workers)
    for chunk in (1 << power for power in range((size - 1).bit_length() - 1, 0, -1)):
        training = config.training.model_copy(update={"micro_batch": chunk})
        if footprint(replace(config, training=training), workers).bytes <= room:
            return chunk
    return None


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
