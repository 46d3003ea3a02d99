"""A node's fork servers, from which drivers and workers start with their imports done.

They are children of the process that holds the node, so they have its variables and end with it.
"""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Literal

from cltheory_service.cluster import worker_command
from cltheory_service.runtime.processes import fork_client
from cltheory_service.settings import Settings

Role = Literal["drivers", "workers"]

_ROLES = "CLTHEORY_FORK_ROLES"
_SERVER = "cltheory_service.runtime.processes.fork_server"
_PRELOADS = {
    "drivers": "cltheory_service.scheduling.driver.startup:prepare_driver",
    "workers": "cltheory_workers.startup:preload_worker",
}


def warm_environment(settings: Settings, *roles: Role) -> dict[str, str]:
    """The variables that make a node keep these warm. Only on Linux is forking safe."""
    if not (settings.keep_warm and sys.platform == "linux"):
        return {}
    # Ray's own idle workers, one for each CPU, have imported nothing that a pack needs.
    no_idle_workers = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
    return {_ROLES: " ".join(roles)} | no_idle_workers


def forked(scratch: Path, *arguments: str) -> tuple[str, ...]:
    """For a `Child` that is a driver: the same, but forked if the node in `scratch` is warm."""
    return fork_client.__name__, str(_socket(scratch, "drivers")), "-m", *arguments


def keep_warm() -> None:
    """Call it in the node's scratch folder, before the node starts."""
    roles = os.environ.get(_ROLES, "").split()
    for role in roles:
        threading.Thread(target=_keep_serving, args=(role, {**os.environ}), daemon=True).start()
    if "workers" in roles:
        from ray._private import ray_constants, workers

        own = Path(workers.__file__).with_name(ray_constants.SETUP_WORKER_FILENAME)
        os.environ[worker_command.RAYS_OWN] = str(own)
        os.environ[worker_command.SERVER] = str(_socket(Path.cwd(), "workers"))
        ray_constants.SETUP_WORKER_FILENAME = worker_command.__file__  # Ray has no option for it.


def _socket(scratch: Path, role: str) -> Path:
    return scratch / f"{role}.socket"


def _keep_serving(role: str, env: dict[str, str]) -> None:
    """One that is killed starts again. After one that fails, each start shows the error itself."""
    command = [sys.executable, "-m", _SERVER, str(_socket(Path.cwd(), role)), _PRELOADS[role]]
    while subprocess.call(command, env=env) == -signal.SIGKILL:
        pass
