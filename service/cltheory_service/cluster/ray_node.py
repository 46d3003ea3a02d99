"""One node of a Ray cluster, as a tethered `ray start` that calls no outside address."""

import socket
from collections.abc import Callable, Mapping
from pathlib import Path

from cltheory_service.errors import Unavailable
from cltheory_service.runtime.processes.child import Child, wait_until
from cltheory_service.runtime.processes.environment import (
    RAY_ON_A_BUSY_MACHINE,
    quiet_ray_environment,
    scratch_folder,
    starting_with,
    write_secret,
)
from cltheory_service.runtime.processes.ports import is_loopback
from cltheory_service.settings import Address, Settings
from cltheory_workers.memory_limits import room_within_limits

NO_TRIALS = {"num-cpus": 0, "num-gpus": 0}
JOB_LABEL = "cltheory/job"
_OPTIONS = {
    "object-store-memory": 256 << 20,  # Only small messages pass through it.
    # Any free ports, so that several nodes can share a machine.
    **dict.fromkeys(("min-worker-port", "max-worker-port", "dashboard-agent-listen-port"), 0),
}
_UNLESS_SET = {"RAY_AUTH_MODE": "disabled", "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor"}
_UNLESS_SET |= RAY_ON_A_BUSY_MACHINE
_STARTED = "Ray runtime started"


class RayNode:
    """Starts at once. `options` are those of `ray start`, and None leaves one out."""

    def __init__(
        self,
        head: Address,
        token: str | None,
        options: Mapping[str, object],
        log: Path,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._head, self.ip = head, _address_towards(head)
        self._scratch = scratch_folder()
        self.folder = scratch = Path(self._scratch.name)
        self.temp_dir = scratch / "r"  # Ray lets everybody write there. Its parent stays private.
        theirs = starting_with("RAY_")  # Such as the cluster's TLS.
        theirs.pop("RAY_ADDRESS", None)
        self.environment = _UNLESS_SET | theirs | quiet_ray_environment(scratch)
        if token:
            write_secret(file := scratch / "token", token)
            self.environment.pop("RAY_AUTH_TOKEN", None)
            self.environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(file)}
        place: dict[str, object] = {
            "node-ip-address": self.ip,
            "temp-dir": self.temp_dir,
            "block": True,
        }
        place["memory"] = room_within_limits()
        flags = [
            f"--{name}" if value is True else f"--{name}={value}"
            for name, value in {**_OPTIONS, **place, **options}.items()
            if value is not None
        ]
        if log.exists():
            log.replace(log.with_suffix(".previous.log"))
        self.process = Child(
            *("cltheory_service.cluster.ray_start", "start", *flags),
            env={**self.environment, **(env or {})},
            cwd=scratch,
            log=log,
            owns_cwd=True,
        )

    def wait(self, giving_up: Callable[[], bool] = lambda: False) -> None:
        """Raises `Unavailable` with the cause."""
        try:
            wait_until(lambda: giving_up() or self._has_said(_STARTED), self.process, "Ray")
        except Unavailable:
            if not self._has_said("InvalidAuthToken"):
                raise
            raise Unavailable(
                f"Ray at {self._head} wants its token, and this one is missing or wrong; "
                "set CLTHEORY_RAY_TOKEN, or CLTHEORY_RAY_TOKEN_FILE"
            ) from None

    def _has_said(self, words: str) -> bool:
        return words in self.process.log.read_text(errors="replace")

    def stop(self) -> None:
        self.process.stop()
        self._scratch.cleanup()


def head_options(head: Address, dashboard: Address) -> dict[str, object]:
    options: dict[str, object] = {"head": True, "port": head.port, **NO_TRIALS}
    options |= {"dashboard-host": dashboard.host, "dashboard-port": dashboard.port}
    return options | {"include-dashboard": "true", "disable-usage-stats": True}


def ray_token(settings: Settings) -> str | None:
    if settings.ray_token:
        return settings.ray_token.get_secret_value().strip()
    if not (file := settings.ray_token_file):
        return None
    try:
        token = file.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise Unavailable(f"CLTHEORY_RAY_TOKEN_FILE: cannot read {file} ({error})") from error
    if not token:
        raise Unavailable(f"CLTHEORY_RAY_TOKEN_FILE: {file} is empty; put Ray's token in it")
    return token


def check_reachable(head: Address) -> None:
    """Ray itself would try for many minutes, and say little."""
    try:
        socket.create_connection(head, timeout=5).close()
    except OSError as error:
        cause = error.strerror or error
        raise Unavailable(f"Ray's head does not answer at {head} ({cause})") from error


def _address_towards(head: Address) -> str | None:
    """This machine's address on the way to the head. Ray would pick the way to the internet."""
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect(head)  # Sends nothing.
            own: str = probe.getsockname()[0]
    except OSError as error:
        raise Unavailable(f"there is no way to {head} ({error.strerror})") from error
    return None if is_loopback(own) else own
