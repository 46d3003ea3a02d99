"""Reduced precision. It reaches a network's layers in a training step, and nothing else."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from cltheory_core.training_options import Precision

_PRODUCTS = (functional.linear, functional.conv1d, functional.conv2d, functional.conv3d)
# oneDNN's faults in these follow no rule that we know, and some corrupt the heap.
_UNTRUSTED = (
    functional.conv3d,
    functional.conv_transpose1d,
    functional.conv_transpose2d,
    functional.conv_transpose3d,
    torch.convolution,
)
_step: ContextVar[tuple[Precision, bool]] = ContextVar("step", default=("float32", False))


@contextmanager
def arithmetic(precision: Precision = "float32") -> Iterator[None]:
    """Within this, a card rounds float32 to TF32 only if `precision` says so.

    cuDNN would otherwise do that unasked, and choose algorithms that vary from run to run.
    """
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    # torch has two sets of switches. The older set both, but cannot be read once the two differ.
    newer: list[Any] = [matmul, *(getattr(cudnn, kind) for kind in ("conv", "rnn"))]
    before, choice = [one.fp32_precision for one in newer], (cudnn.deterministic, cudnn.benchmark)
    matmul.allow_tf32 = cudnn.allow_tf32 = precision == "tf32"
    for one in newer:
        one.fp32_precision = "tf32" if precision == "tf32" else "ieee"
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = (value == "tf32" for value in before[:2])
        for one, value in zip(newer, before, strict=True):
            one.fp32_precision = value
        cudnn.deterministic, cudnn.benchmark = choice


def tensor_cores(precision: Precision) -> AbstractContextManager[None]:
    """Within `arithmetic()`, switches TF32 on if that is the precision."""
    return arithmetic(precision) if precision == "tf32" else nullcontext()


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
    if precision != "bfloat16":
        with tensor_cores(precision):
            plain: Tensor = layers(x)
        return plain
    # No cache: a copy that outlived an update would go on training the old weights.
    autocast = torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False)
    with (
        autocast,
        sound_convolutions(x.device.type),
        _CastBeforeVmap() if packed else nullcontext(),
    ):
        output: Tensor = layers(x)
    return output.to(x.dtype)


def channels_last(layers: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """A forward pre-hook that lays images out as tensor cores read them. vmap cannot do that."""
    (x,), (precision, packed) = inputs, _step.get()
    pays = x.is_cuda and precision != "float32" and not packed
    return x.contiguous(memory_format=torch.channels_last) if pays else x


def sound_convolutions(device_type: str) -> AbstractContextManager[object]:
    """Keeps bfloat16 convolutions on a CPU away from the kernels that oneDNN gets wrong."""
    return _AroundOneDnn() if device_type == "cpu" else nullcontext()


class _AroundOneDnn(TorchFunctionMode):
    """Does what a sound kernel would: bfloat16 operands, float32 sums and a bfloat16 result.

    Autograd records the float32 convolution, so the backward pass follows. Switching oneDNN off
    would not reach that pass.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        plain = func in (functional.conv1d, functional.conv2d)
        if func in _UNTRUSTED or (plain and _miscomputed(*args, **kwargs)):
            x = args[0] if args else kwargs["input"]
            if torch.is_autocast_enabled("cpu") or x.dtype == torch.bfloat16:
                args, kwargs = tree_map_only(Tensor, lambda t: t.bfloat16().float(), (args, kwargs))
                with torch.autocast("cpu", enabled=False):
                    return func(*args, **kwargs).bfloat16()
        return func(*args, **kwargs)


def _miscomputed(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> bool:
    """Whether torch 2.14's oneDNN may get this `conv1d` or `conv2d` wrong in bfloat16."""
    _, channels, *kernel = weight.shape
    sides, step = np.array(input.shape[-len(kernel) :]), np.ravel(stride)[-1]
    padded = sides + 2 * np.array(0 if isinstance(padding, str) else padding)
    reach, values_in_a_row = (np.array(kernel) - 1) * dilation + 1, channels * kernel[-1]
    *rows, columns = (padded - reach) // stride + 1
    # Under vmap, even a weight that trains says that it needs no gradient.
    frozen = isinstance(weight, nn.Parameter) and not weight.requires_grad
    return bool(
        # With any AVX-512, the weight's gradient holds garbage.
        (sides[-1] < step and not frozen)
        # With AMX, these give a wrong output. The last, a dilated kernel, can also crash.
        or (step > 1 and columns == 1 and math.prod(rows) > 1)
        or (channels < 32 < values_in_a_row and values_in_a_row % 32 == 0)
        or (any(reach > kernel) and (step > 1 or any(reach > sides)))
    )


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
