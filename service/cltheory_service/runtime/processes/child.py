"""Starting a tethered Python module, waiting for it to come up, and stopping it."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from cltheory_service.errors import Unavailable
from cltheory_service.runtime.processes import tether

_TAIL_BYTES, _TAIL_LINES = 1 << 16, 15


class Child:
    """`python -m ...` in a session of its own, so that Ctrl-C reaches only the service."""

    def __init__(
        self, *arguments: str, env: Mapping[str, str], cwd: Path, log: Path, owns_cwd: bool = False
    ) -> None:
        """With `owns_cwd`, that folder is removed after the child, even if the service is gone."""
        self.log = log
        python = [sys.executable, "-m"]
        options = [tether.REMOVE_CWD] if owns_cwd else []
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [*python, tether.__name__, *options, *python, *arguments],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def failed(self) -> bool:
        """Whether it has ended in error, without being asked to stop."""
        asked = self._process.stdin is None or self._process.stdin.closed
        return bool(self._process.poll()) and not asked

    def ask_to_stop(self) -> None:
        if self._process.stdin is not None:
            self._process.stdin.close()

    def stop(self) -> None:
        """Returns once the process and all its descendants are gone."""
        self.ask_to_stop()
        self._process.wait()

    def last_words(self) -> str:
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - _TAIL_BYTES))
            return "\n".join(log.read().decode(errors="replace").splitlines()[-_TAIL_LINES:])


_PATIENCE_SECONDS = 180


def wait_until(ready: Callable[[], bool], child: Child, name: str) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not ready():
        if not child.alive or time.monotonic() > deadline:
            raise Unavailable(f"{name} did not start. {child.log} ends:\n{child.last_words()}")
        time.sleep(0.2)
