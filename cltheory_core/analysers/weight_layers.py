"""A network's linear and convolutional layers, each as h_out = W h_in."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from cltheory_core.analysers.subject import Unmeasurable
from cltheory_core.encoders.frozen import Frozen
from cltheory_core.encoders.one_layer_cnn import SpectralEnergy
from cltheory_core.objectives.siamese import MovingAverage

WeightLayer: TypeAlias = nn.Linear | nn.Conv2d
ModuleT = TypeVar("ModuleT", bound=nn.Module)
FROZEN_BATCH = 8
"""A pretrained backbone enlarges each image, so it is watched on this many at a time."""


def written_out(module: ModuleT) -> ModuleT:
    """A copy to watch and differentiate, in which every layer really runs."""
    try:
        twin = copy.deepcopy(module)
    except (RuntimeError, TypeError) as error:
        raise Unmeasurable(f"the network cannot be copied ({str(error).split('.')[0]})") from None
    for parent in [*twin.modules()]:
        for name, child in parent.named_children():
            if isinstance(child, SpectralEnergy):
                setattr(parent, name, child.written_out())
    return twin


def is_frozen(module: nn.Module) -> bool:
    return any(isinstance(one, Frozen) for one in module.modules())


def own_modules(module: nn.Module) -> dict[str, nn.Module]:
    """By name, without those of a target network."""
    targets = (one for one in module.modules() if isinstance(one, MovingAverage))
    skipped = {inner for target in targets for inner in target.modules()}
    return {name: one for name, one in module.named_modules() if one not in skipped}


@contextmanager
def watching(
    module: nn.Module, see: Callable[[str, WeightLayer, Tensor, Tensor], None]
) -> Iterator[None]:
    """`see` gets each layer's name, itself, its input and its output."""

    def hook(name: str) -> Callable[[Any, Any, Any], None]:
        return lambda layer, inputs, output: see(name, layer, inputs[0], output)

    with ExitStack() as hooks:
        for name, layer in own_modules(module).items():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                hooks.enter_context(layer.register_forward_hook(hook(name)))
        yield


def matrix_of(layer: WeightLayer) -> Tensor:
    """W. A convolution's maps one patch to one position's channels."""
    groups = layer.groups if isinstance(layer, nn.Conv2d) else 1
    blocks = layer.weight.detach().flatten(1).chunk(groups)
    whole: Tensor = torch.block_diag(*blocks)
    return whole


def input_rows(layer: WeightLayer, x: Tensor) -> Tensor:
    """h_in, with a row for each sample and position."""
    if isinstance(layer, nn.Linear):
        return x.reshape(-1, x.shape[-1])
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    padded = functional.pad(x, layer._reversed_padding_repeated_twice, mode)
    patches = functional.unfold(padded, layer.kernel_size, layer.dilation, 0, layer.stride)
    return patches.mT.flatten(0, 1)


def output_rows(layer: WeightLayer, y: Tensor) -> Tensor:
    """Of an output, or of the gradient there, in the order of `input_rows`."""
    return (y if isinstance(layer, nn.Linear) else y.movedim(1, -1)).reshape(-1, len(layer.weight))
