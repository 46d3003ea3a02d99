"""What `cltheory node` does: it keeps a head or a worker up, and says how that goes."""

import contextlib
import fcntl
import math
import platform
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

from cltheory_service.cluster.ray_node import (
    JOB_LABEL,
    RayNode,
    check_reachable,
    head_options,
    ray_token,
)
from cltheory_service.cluster.warmth import warm_environment
from cltheory_service.errors import Unavailable
from cltheory_service.runtime.home import Home
from cltheory_service.runtime.processes.environment import (
    ensure_secret,
    s3_credentials,
    scratch_folder,
)
from cltheory_service.runtime.processes.tether import GRACE
from cltheory_service.settings import Address, Settings
from cltheory_workers import node as variables
from cltheory_workers.allocation import allocation

Say = Callable[[str], None]
_MOST_TRIES = 3
SECONDS_TO_LEAVE = 60
"""How long a worker that is told to stop waits for its packs to save their checkpoints."""
_SECONDS_TO_BE_ADMITTED = 300


def keep_head(settings: Settings, head: Address, dashboard: Address, say: Say) -> NoReturn:
    """Raises `Unavailable` when Ray stops. It always asks for a token."""
    home = Home(settings.home).made()
    if not (token := ray_token(settings)):
        token = ensure_secret(home.ray_token)
        say(f"Ray's token is in {home.ray_token}")
    options = head_options(head, dashboard)
    with _running(RayNode(head, token, options, _own(home.logs, "head.log"))) as node:
        say(f"Ray's head is at {head}, and its dashboard at http://{dashboard}")
        while node.process.alive:
            time.sleep(0.5)
        raise Unavailable(f"Ray has stopped. {node.process.log} ends:\n{node.process.last_words()}")


def keep_worker(settings: Settings, head: Address, say: Say, idle: float = math.inf) -> None:
    """Waits for the head, and joins again after losing it. Raises `Unavailable` if turned away.

    It returns once it has had no pack for `idle` seconds.
    """
    home, token, job = Home(settings.home).made(), ray_token(settings), allocation()
    verdict, log = _own(home.logs, "verdict"), _own(home.logs, "node.log")
    label = f"{JOB_LABEL}={job.job}" if job else None
    options = {
        "address": head,
        "num-cpus": settings.cpus,
        "num-gpus": settings.gpus,
        "labels": label,
    }
    env = s3_credentials() | {variables.CACHE: str(home.cache), variables.VERDICT: str(verdict)}
    env |= {variables.STORAGE: settings.storage or ""} | warm_environment(settings, "workers")
    env |= dict.fromkeys((GRACE, "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"), str(SECONDS_TO_LEAVE))
    with scratch_folder() as scratch:
        watch, tries = _IdleWatch(Path(scratch, "busy"), idle), 1
        env[variables.BUSY] = str(watch.file)
        while _await_head(head, say, watch):
            verdict.unlink(missing_ok=True)
            try:
                with _running(RayNode(head, token, options, log, env)) as node:
                    say(f"Joined Ray at {head}.")
                    tries = _MOST_TRIES
                    if not _work(node, verdict, watch, say):
                        break
                say("Lost the cluster.")
            except Unavailable:  # A head that is itself restarting may drop a node that is joining.
                if not (tries := tries - 1):
                    raise
            finally:
                verdict.unlink(missing_ok=True)
    say("It has had no trials to run, and has left.")


class _IdleWatch:
    """A node's time without a pack. Until a service admits it, it is given at least 5 minutes."""

    def __init__(self, file: Path, seconds: float) -> None:
        self.file, self._seconds = file, seconds
        self._since, self._admitted = time.monotonic(), False

    def has_run_out(self, *, admitted: bool) -> bool:
        if admitted != self._admitted or self._is_busy():
            self._since, self._admitted = time.monotonic(), admitted
        patience = self._seconds if admitted else max(self._seconds, _SECONDS_TO_BE_ADMITTED)
        return time.monotonic() > self._since + patience

    def _is_busy(self) -> bool:
        with self.file.open("a") as file, contextlib.suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return False
        return True


def _work(node: RayNode, verdict: Path, watch: _IdleWatch, say: Say) -> bool:
    """Until the node is lost, which gives True, or has been idle for long enough."""
    told = None
    try:
        while node.process.alive:
            admitted, words = _standing(verdict)
            if words != told:
                say(told := words)
            if watch.has_run_out(admitted=admitted):
                return False
            time.sleep(0.5)
    except KeyboardInterrupt:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm repeats it.
        say("Leaving, once its packs have saved their checkpoints.")
        raise
    return True


def standing(settings: Settings) -> tuple[bool, str]:
    """Whether this machine's worker takes trials, and that in words."""
    return _standing(_own(Home(settings.home).logs, "verdict"))


def _standing(verdict: Path) -> tuple[bool, str]:
    try:
        refusal = verdict.read_text()
    except FileNotFoundError:
        return False, "No service has checked this node yet."
    if refusal:
        return False, f"The service refuses this node: {refusal}"
    return True, "The service has checked this node, and it takes trials."


def _await_head(head: Address, say: Say, watch: _IdleWatch) -> bool:
    told = None
    while not watch.has_run_out(admitted=False):
        try:
            check_reachable(head)
            return True
        except Unavailable as error:
            if str(error) != told:
                say(f"{(told := str(error))}. Waiting for it.")
        time.sleep(1)
    return False


@contextlib.contextmanager
def _running(node: RayNode) -> Iterator[RayNode]:
    try:
        node.wait()
        yield node
    finally:
        node.stop()


def _own(folder: Path, name: str) -> Path:
    """A lab's machines often share their users' homes, and one machine may run several jobs."""
    job = allocation()
    return folder / f"{platform.node()}{f'-{job.job}' if job else ''}.{name}"
