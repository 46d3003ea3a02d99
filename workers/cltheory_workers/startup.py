"""Starting a long-lived process sooner."""

import contextlib
import functools
import gc
import importlib
import os
from collections.abc import Iterator

FOR_THE_META_DEVICE = "torch.fx.experimental.symbolic_shapes"
"""Sizing a pack imports this module, and with it SymPy, which takes most of a second."""
_NEEDED_BY_A_PACK = (
    "cltheory_workers.trainable",
    "cltheory_workers.pack",
    "cltheory_core.plugins.loading",
    FOR_THE_META_DEVICE,
)
_LOADED_LATE_BY_RAY = """
    pydantic.v1.fields starlette.datastructures pyarrow.json ray._private.arrow_serialization
    ray.dag ray._private.node
"""


@contextlib.contextmanager
def lasting_objects() -> Iterator[None]:
    """For imports: the collector would search all that they make, again and again, in vain."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def preload_ray() -> None:
    """What each of Ray's processes imports, if it is installed, once it has connected."""
    for module in _LOADED_LATE_BY_RAY.split():
        with contextlib.suppress(ImportError):
            importlib.import_module(module)


def preload_worker() -> None:
    """The imports that a fork server does for all its workers. It asks nothing of a GPU.

    Plug-ins are left to each worker, since importing one may start threads or open a device.
    """
    threads = os.environ.get("OMP_NUM_THREADS")
    os.environ["OMP_NUM_THREADS"] = threads or "1"  # Or NumPy would take every core.
    with lasting_objects():
        from cltheory_core.registry import import_builtin_parts

        import_builtin_parts()
        for module in _NEEDED_BY_A_PACK:
            importlib.import_module(module)
        preload_ray()
    if not threads:  # Ray sets it for each worker, unless the user has.
        del os.environ["OMP_NUM_THREADS"]


@functools.cache
def prepare_worker() -> None:
    """Once in each process, all that a pack needs before its first step."""
    from cltheory_workers.node import mark_busy

    mark_busy()
    with lasting_objects():
        from cltheory_core.part import Part
        from cltheory_core.registry import parts
        from cltheory_workers.memory import keep_freed_memory

        parts(Part)
        importlib.import_module("cltheory_workers.pack")
    keep_freed_memory()
