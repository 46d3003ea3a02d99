"""A device whose tensors hold real values, and refuse what CUDA's refuse. It reports `meta`."""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from tests.core.meta_device import INDEXING, META, DeviceError, meta_as_accelerator, tensors_in

_CPU = torch.device("cpu")


@contextlib.contextmanager
def simulated_gpu():
    """Gives the device. Its arithmetic and its random draws are the CPU's."""
    with meta_as_accelerator(), _Kernels():
        yield META


class _OnDevice(torch.Tensor):
    is_meta = False  # Or load_state_dict would take it to have no values.
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        tensor = cls._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=META
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})

    @property
    def data(self):
        return _OnDevice(self.held)

    @data.setter
    def data(self, other):
        self.held = other.held

    def __repr__(self):
        return f"on the device: {self.held}"

    def tolist(self):
        return self.held.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise DeviceError("NumPy cannot read a tensor on the device")
        return self.held.numpy(force=True)


class _Kernels(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


def _run(op, args, kwargs):
    given = tensors_in(args, kwargs)
    remote = [x for x in given if isinstance(x, _OnDevice)]
    if any(x.is_meta for x in given):
        raise NotImplementedError(f"{op}: torch.tensor(device=) drops its values here; use .to()")
    if remote and (mixed := [x for x in given if x.is_cpu and not _may_be_on_host(x, op, args)]):
        raise DeviceError(f"{op} mixes devices: a CPU tensor of shape {[*mixed[0].shape]}")
    target = kwargs.get("device") or (META if remote else _CPU)
    if kwargs.get("device"):
        kwargs = kwargs | {"device": _CPU}
    plain_args, plain_kwargs = tree_map_only(_OnDevice, lambda x: x.held, (args, kwargs))
    if op is torch.ops.aten._conj.default and remote:  # The wrapper would lose its lazy flag.
        op = torch.ops.aten._conj_physical.default
    result = op(*plain_args, **plain_kwargs)
    if torch.Tag.inplace_view in op.tags and remote:
        with torch._C._DisableTorchDispatch():
            args[0].as_strided_(result.shape, result.stride(), result.storage_offset())
    if op._schema.is_mutable and torch.is_tensor(result):
        return kwargs.get("out", args[0])
    return tree_map_only(torch.Tensor, _OnDevice, result) if target == META else result


def _may_be_on_host(x, op, args):
    """CUDA takes CPU tensors to copy, as indices, and as scalars that it reads pointwise."""
    name = op.overloadpacket.__name__
    if name == "copy_":
        return True
    if x is args[0] and (op._schema.is_mutable or name in INDEXING):
        return False
    if name in INDEXING:
        return x.ndim == 0 or any(x is index for index in args[1])
    return x.ndim == 0 and (torch.Tag.pointwise in op.tags or name == "fill_")
