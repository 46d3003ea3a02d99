"""Starting a long-lived process sooner."""

import contextlib
import functools
import gc
import importlib
from collections.abc import Iterator


@contextlib.contextmanager
def lasting_objects() -> Iterator[None]:
    """For imports: the collector would search all that they make, again and again, in vain."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@functools.cache
def prepare_worker() -> None:
    """Once in each process, all that a pack needs before its first step."""
    with lasting_objects():
        from cltheory_core.part import Part
        from cltheory_core.registry import parts
        from cltheory_workers.memory import keep_freed_memory

        parts(Part)
        importlib.import_module("cltheory_workers.pack")
    keep_freed_memory()
