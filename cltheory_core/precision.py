"""Mixed precision. It reaches a network's layers in a training step, and nothing else."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from cltheory_core.training_options import Precision

_PRODUCTS = (functional.linear, functional.conv1d, functional.conv2d, functional.conv3d)
_step: ContextVar[tuple[Precision, bool]] = ContextVar("step", default=("float32", False))


@contextmanager
def training_in(precision: Precision, *, packed: bool) -> Iterator[None]:
    """Within this, `run_layers` works at that precision. `packed`: under vmap."""
    token = _step.set((precision, packed))
    try:
        yield
    finally:
        _step.reset(token)


def run_layers(layers: nn.Module, x: Tensor) -> Tensor:
    """`layers(x)`, in the dtype of x whatever precision it was worked out at."""
    precision, packed = _step.get()
    if precision == "float32":
        plain: Tensor = layers(x)
        return plain
    # No cache: a copy that outlived an update would go on training the old weights.
    autocast = torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False)
    with autocast, _CastBeforeVmap() if packed else nullcontext():
        output: Tensor = layers(x)
    return output.to(x.dtype)


class _CastBeforeVmap(TorchFunctionMode):
    """Gives each layer of a pack the dtypes that autocast gives it alone.

    vmap rewrites an operation before autocast sees it. A bias would then promote its layer's output
    to float32, a CPU's convolutions would stay float32, and BatchNorm's kernel would get bfloat16
    weights with float32 statistics.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.batch_norm:
            x, *rest = args
            return func(x.float(), *rest, **kwargs).to(x.dtype)
        if func in _PRODUCTS:
            args, kwargs = tree_map_only(Tensor, Tensor.bfloat16, (args, kwargs))
        return func(*args, **kwargs)
