"""Starting a long-lived process sooner."""

import contextlib
import gc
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
