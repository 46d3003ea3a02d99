"""Waiting for a child to come up."""

import time
from collections.abc import Callable

from cltheory_service.errors import Unavailable
from cltheory_service.processes.child import Child

_PATIENCE_SECONDS = 180


def wait_until(ready: Callable[[], bool], child: Child, name: str) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not ready():
        if not child.alive or time.monotonic() > deadline:
            raise Unavailable(f"{name} did not start. {child.log} ends:\n{child.last_words()}")
        time.sleep(0.2)
