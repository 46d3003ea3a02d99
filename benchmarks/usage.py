"""What the processes of a running service use, by role."""

import contextlib
import threading
from collections import Counter
from typing import Self

import psutil

from cltheory_service.runtime.processes import fork_server

_ROLES = {"scheduling.driver": "driver", "ray::": "workers", "mlflow": "MLflow"}


def fork_servers_bytes(pid: int) -> int:
    """What the service would free without them: the pages that no other process has."""
    servers = filter(_is_fork_server, psutil.Process(pid).children(recursive=True))
    return sum(server.memory_full_info().uss for server in servers)


def _is_fork_server(process: psutil.Process) -> bool:
    """A fork has its server's command."""
    with contextlib.suppress(psutil.Error):
        command, parent = process.cmdline(), process.parent()
        return fork_server.__name__ in command and bool(parent and parent.cmdline() != command)
    return False


def _role(process: psutil.Process, command: str) -> str:
    if fork_server.__name__ in command and _is_fork_server(process):
        return "fork servers"
    return next((role for word, role in _ROLES.items() if word in command), "Ray")


class Usage:
    """Sampled while the `with` block runs. A process that ends loses its last moment."""

    def __init__(self, pid: int, every: float = 1) -> None:
        self._root, self._every = psutil.Process(pid), every
        self._seen: dict[int, tuple[str, float]] = {}
        self.peak_bytes = Counter[str]()
        self._ending, self._thread = threading.Event(), threading.Thread(target=self._watch)

    def __enter__(self) -> Self:
        self._sample()
        self._before = dict(self._seen)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        self._thread.join()
        self._sample()

    @property
    def cpu_seconds(self) -> dict[str, float]:
        """Up to now."""
        self._sample()
        spent = Counter[str]()
        for pid, (role, seconds) in [*self._seen.items()]:
            spent[role] += seconds - self._before.get(pid, (role, 0))[1]
        return dict(spent.most_common())

    def _watch(self) -> None:
        while not self._ending.wait(self._every):
            self._sample()

    def _sample(self) -> None:
        resident = Counter[str]()
        for process in (self._root, *self._root.children(recursive=True)):
            with contextlib.suppress(psutil.Error), process.oneshot():
                if command := " ".join(process.cmdline()):
                    role = "service" if process == self._root else _role(process, command)
                    self._seen[process.pid] = role, sum(process.cpu_times()[:2])
                    resident[role] += process.memory_info().rss
        self.peak_bytes |= resident
