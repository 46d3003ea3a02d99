"""A network's layers as h_out = W h_in, and metrics by layer."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from statistics import fmean
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from cltheory_core.analysers.subject import Subject, Unavailable, Unmeasurable
from cltheory_core.charts import Chart
from cltheory_core.encoders.frozen import Frozen
from cltheory_core.encoders.one_layer_cnn import SpectralEnergy
from cltheory_core.objectives.base import classifier_of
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


def numbering(shapes: Mapping[str, Sequence[int]]) -> str:
    """A note that says which layer has which number, from the shape of each one's W."""
    return "layer " + ", ".join(
        f"{number} is {name.removeprefix('network.')} ({inputs} to {outputs})"
        for number, (name, (outputs, inputs)) in enumerate(shapes.items(), start=1)
    )


def classifier_in(subject: Subject) -> nn.Linear | None:
    with suppress(Unavailable):
        return classifier_of(subject.in_trial().learner)
    return None


def at_layer(name: str, number: int) -> str:
    return f"{name}:layer{number}"


def with_means(layers: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each layer's finite values, counting from 1, and under the bare name their mean."""
    values: dict[str, float] = {}
    for name in dict.fromkeys(name for layer in layers for name in layer):
        own = _finite(layers, name)
        values |= {name: fmean(own.values())} if own else {}
        values |= {at_layer(name, number): value for number, value in own.items()}
    return values


def layer_chart(
    layers: Sequence[Mapping[str, float]], name: str, title: str, label: str, null: str = ""
) -> list[Chart]:
    """None, if no layer has a value. `null` names the baseline."""
    if not (own := _finite(layers, name)):
        return []
    chart = Chart(
        title=title,
        x_label="layer",
        y_label=label,
        style="marked",
        x=[*own],
        y=[*own.values()],
        expected=[layers[number - 1][f"null_{name}"] for number in own] if null else None,
        expected_label=null,
    )
    return [chart]


def _finite(layers: Sequence[Mapping[str, float]], name: str) -> dict[int, float]:
    found = {number: layer.get(name, math.nan) for number, layer in enumerate(layers, start=1)}
    return {number: value for number, value in found.items() if math.isfinite(value)}
