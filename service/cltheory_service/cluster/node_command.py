"""What `cltheory node` does: it keeps a head or a worker up, and says how that goes."""

import contextlib
import platform
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

from cltheory_service.cluster.ray_node import NO_TRIALS, RayNode, check_reachable, ray_token
from cltheory_service.cluster.warmth import warm_environment
from cltheory_service.errors import Unavailable
from cltheory_service.runtime.home import Home
from cltheory_service.runtime.processes.environment import ensure_secret, s3_credentials
from cltheory_service.settings import Address, Settings
from cltheory_workers import node as variables

Say = Callable[[str], None]
_MOST_TRIES = 3


def keep_head(settings: Settings, head: Address, dashboard: Address, say: Say) -> NoReturn:
    """Raises `Unavailable` when Ray stops. It always asks for a token."""
    home = _made(settings)
    if not (token := ray_token(settings)):
        token = ensure_secret(home.ray_token)
        say(f"Ray's token is in {home.ray_token}")
    options: dict[str, object] = {"head": True, "port": head.port, **NO_TRIALS}
    options |= {"dashboard-host": dashboard.host, "dashboard-port": dashboard.port}
    options |= {"include-dashboard": "true", "disable-usage-stats": True}
    with _running(RayNode(head, token, options, _own(home.logs, "head.log"))) as node:
        say(f"Ray's head is at {head}, and its dashboard at http://{dashboard}")
        while node.process.alive:
            time.sleep(0.5)
        raise Unavailable(f"Ray has stopped. {node.process.log} ends:\n{node.process.last_words()}")


def keep_worker(settings: Settings, head: Address, say: Say) -> NoReturn:
    """Waits for the head, and joins again after losing it. Raises `Unavailable` if turned away."""
    home, token = _made(settings), ray_token(settings)
    verdict = _own(home.logs, "verdict")
    options = {"address": head, "num-cpus": settings.cpus, "num-gpus": settings.gpus}
    env = s3_credentials() | {variables.CACHE: str(home.cache), variables.VERDICT: str(verdict)}
    env |= {variables.STORAGE: settings.storage or ""} | warm_environment(settings, "workers")
    tries = 1
    while True:
        verdict.unlink(missing_ok=True)
        _await_head(head, say)
        try:
            with _running(RayNode(head, token, options, _own(home.logs, "node.log"), env)) as node:
                say(f"Joined Ray at {head}.")
                tries, told = _MOST_TRIES, None
                while node.process.alive:
                    if (standing := _standing(verdict)[1]) != told:
                        say(told := standing)
                    time.sleep(0.5)
            say("Lost the cluster.")
        except Unavailable:  # A head that is itself restarting may drop a node that is joining.
            if not (tries := tries - 1):
                raise
        finally:
            verdict.unlink(missing_ok=True)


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


def _await_head(head: Address, say: Say) -> None:
    told = None
    while True:
        try:
            return check_reachable(head)
        except Unavailable as error:
            if str(error) != told:
                say(f"{(told := str(error))}. Waiting for it.")
        time.sleep(1)


@contextlib.contextmanager
def _running(node: RayNode) -> Iterator[RayNode]:
    try:
        node.wait()
        yield node
    finally:
        node.stop()


def _made(settings: Settings) -> Home:
    home = Home(settings.home)
    for folder in (home.logs, home.cache):
        folder.mkdir(parents=True, exist_ok=True)
    return home


def _own(folder: Path, name: str) -> Path:
    """A lab's machines often share their users' homes."""
    return folder / f"{platform.node()}.{name}"
