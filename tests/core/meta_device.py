"""The meta device standing in for a GPU, with CUDA's rules enforced on it."""

import contextlib
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cltheory_core.data.synthetic.gaussian_mixture import _unit_centres

META = torch.device("meta")

_FROM_HOST_DATA = {torch.tensor, torch.as_tensor, torch.asarray, torch.Tensor.new_tensor}
_VALUE_DEPENDENT = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
# CUDA reads a result back in these, though no tag says so. lift_fresh marks Python data.
_WAITING = {"lift_fresh", "multinomial", "histc", "cholesky", "cholesky_solve"}
# Most of linalg waits to check for errors. The _ex forms do not, and slogdet rests on one.
_LINALG_WITHOUT_WAITING = {
    *("linalg_vector_norm", "_linalg_slogdet", "linalg_lu_solve"),
    *("linalg_cholesky_ex", "linalg_solve_triangular"),
}


class DeviceError(AssertionError):
    """What would fail, or stall, on a GPU."""


class _Generator(torch.Generator):
    device = META


@contextlib.contextmanager
def meta_as_accelerator():
    """What torch lacks for meta: generators, and autocast (as a no-op)."""
    real = torch.Generator
    _unit_centres.cache_clear()  # It may hold tensors of another stand-in.

    class Either(type):
        def __call__(cls, device="cpu"):
            return _Generator() if torch.device(device) == META else real(device)

        def __instancecheck__(cls, instance):
            return isinstance(instance, real)

    with (
        mock.patch("torch.Generator", Either("Generator", (), {})),
        mock.patch("torch.autocast", return_value=contextlib.nullcontext()),
        _MatchingGenerators(),
    ):
        yield


def tensors_in(*trees):
    return [leaf for leaf in tree_leaves(trees) if torch.is_tensor(leaf)]


class _MatchingGenerators(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs := kwargs or {}))
        if (generator := kwargs.get("generator")) and generator.device != result.device:
            raise DeviceError(f"a draw on {result.device} from a generator on {generator.device}")
        return result


@contextlib.contextmanager
def host_forbidden():
    """Refuses any CPU tensor, any copy from the host, and all that makes the host wait on CUDA."""
    with _NoHostData(), _NoHostOperations() as mode:
        yield mode.seen


class _NoHostData(TorchFunctionMode):
    """For meta, these skip the copy, so no dispatch mode would see it."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func in _FROM_HOST_DATA and not any(map(torch.is_tensor, args[-1:])):
            raise DeviceError(f"{func.__name__} copies from the host")
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            if any(isinstance(index, list) for index in indices):
                raise DeviceError("indexing by a list copies from the host")
        return func(*args, **kwargs or {})


class _NoHostOperations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen, self._numbers = set(), []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        self.seen.add(op.overloadpacket.__name__)
        if _waits(op, args, kwargs):
            raise DeviceError(f"{op} makes the host wait")
        if op is torch.ops.aten._to_copy.default and isinstance(args[0], int | float):
            # vmap boxes a Python number that meets a scalar. CUDA passes it on as a number again.
            self._numbers.append(op(*args, **kwargs))
            return self._numbers[-1]
        numbers = {*map(id, self._numbers)} if torch.Tag.pointwise in op.tags else ()
        if any(x.is_cpu and id(x) not in numbers for x in tensors_in(args, kwargs)):
            raise DeviceError(f"{op} takes a CPU tensor")
        if kwargs.get("device", META) != META:
            raise DeviceError(f"{op} gives a CPU tensor")
        if op.overloadpacket.__name__.startswith("_fused_"):  # Meta lacks these optimisers.
            return None
        result = op(*args, **kwargs)
        if any(x.is_cpu for x in tensors_in(result)):
            raise DeviceError(f"{op} gives a CPU tensor")
        return result


def _waits(op, args, kwargs):
    name = op.overloadpacket.__name__
    if name in INDEXING:
        return any(index.dtype in (torch.bool, torch.uint8) for index in tensors_in(args[1]))
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    if "linalg" in name:
        return name not in _LINALG_WITHOUT_WAITING
    return name in _WAITING or not _VALUE_DEPENDENT.isdisjoint(op.tags)
