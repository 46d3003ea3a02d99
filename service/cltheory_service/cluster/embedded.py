"""A one-node Ray cluster with its dashboard, on loopback."""

import contextlib
import json
import logging
import platform
import shutil
import weakref
from collections.abc import Mapping
from pathlib import Path

import httpx

from cltheory_service.cluster.resources import Cluster, Node
from cltheory_service.cluster.warmth import forked, warm_environment
from cltheory_service.errors import Unavailable
from cltheory_service.runtime.home import Home
from cltheory_service.runtime.processes.child import Child, wait_until
from cltheory_service.runtime.processes.environment import (
    RAY_ON_A_BUSY_MACHINE,
    ensure_secret,
    quiet_ray_environment,
    s3_credentials,
)
from cltheory_service.runtime.processes.ports import listen
from cltheory_service.settings import Settings
from cltheory_workers.memory_limits import room_within_limits
from cltheory_workers.node import CACHE
from cltheory_workers.storage import open_storage

logger = logging.getLogger(__name__)

_MORE_TRIES = 2
_LESS_POLLING = {
    "METRICS_RECORD_INTERVAL_S": "300",  # Of the dashboard's own use of memory, for Prometheus.
    "EVENT_AGENT_REPORT_INTERVAL_SECONDS": "2",
    "SCAN_EVENT_DIR_INTERVAL_SECONDS": "10",
    "RAY_DASHBOARD_AGENT_POLL_INTERVAL_S": "3",
}
"""Ray's dashboard shares its cores with the trials here."""


class EmbeddedRay:
    """Starts at once. Call `wait` before anything else but `stop`. `scratch` ends with it."""

    def __init__(self, home: Home, scratch: Path, settings: Settings) -> None:
        self._home, self._scratch, self._settings = home, scratch, settings
        self.token = ensure_secret(home.ray_token)
        self.cluster, self._drivers = _Dashboard(self.token), weakref.WeakSet[Child]()
        self._start()

    def _start(self) -> None:
        home, scratch, settings = self._home, self._scratch, self._settings
        self._environment = quiet_ray_environment(scratch) | {
            **RAY_ON_A_BUSY_MACHINE,
            **_LESS_POLLING,
            **warm_environment(settings, "drivers", "workers"),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps Ray to loopback.
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(home.ray_token),
            CACHE: str(home.cache),
        }
        if settings.storage and not open_storage(settings.storage).folder:
            self._environment |= s3_credentials()
        self._ready = False
        resources = {
            "num_cpus": settings.cpus,
            "num_gpus": settings.gpus,
            "_memory": room_within_limits(),
        }
        resources["dashboard_port"] = self._former_port()
        (scratch / "resources.json").write_text(json.dumps(resources))
        self._process = Child(
            "cltheory_service.cluster.embedded_head",
            env=self._environment,
            cwd=scratch,
            log=home.logs / "ray.log",
            owns_cwd=True,
        )

    def _former_port(self) -> int | None:
        """Links lead there. None if this is the first start, or if the port has been taken."""
        with contextlib.suppress(OSError):
            if port := httpx.URL(self.url).port:
                listen(port).close()
                return port
        return None

    @property
    def url(self) -> str:
        return self.cluster.url

    def wait(self) -> None:
        """Ray gives its node a fixed 30 s to start, which a busy machine can miss."""
        for _ in range(_MORE_TRIES):
            try:
                return self._wait()
            except Unavailable as error:
                self._start_again(str(error))
        return self._wait()

    def revive(self) -> None:
        """If it or its dashboard has died, start it again. Raises `Unavailable` if that fails."""
        if self.cluster.is_gone or not (self._ready and self._process.alive):
            self._start_again(self._process.last_words())
            self._wait()

    def _start_again(self, cause: str) -> None:
        logger.warning("Ray is starting again", extra={"error": cause})
        self._ready = False
        for driver in [*self._drivers]:  # They would wait a minute for the old Ray.
            driver.ask_to_stop()
        self.stop()
        shutil.rmtree(self._scratch, ignore_errors=True)
        try:
            self._scratch.mkdir(0o700)
        except OSError as error:
            raise Unavailable(f"Ray cannot start again ({error}). {cause}") from error
        self._start()

    def _wait(self) -> None:
        announcement = self._scratch / "addresses.json"
        wait_until(announcement.exists, self._process, "Ray")
        addresses = json.loads(announcement.read_text())
        self._address: str = addresses["cluster"]
        self.cluster.url = addresses["dashboard"]
        wait_until(self._answers, self._process, "Ray's dashboard")
        self._ready = True

    def launch(self, *arguments: str, env: Mapping[str, str], log: Path) -> Child:
        if not (self._ready and self._process.alive):
            raise Unavailable("Ray has stopped, and is starting again")
        env = {**self._environment, "RAY_ADDRESS": self._address, **env}
        command = forked(self._scratch, *arguments)
        self._drivers.add(driver := Child(*command, env=env, cwd=self._scratch, log=log))
        return driver

    def stop(self) -> None:
        self._process.stop()

    def _answers(self) -> bool:
        try:
            return bool(self.cluster.nodes())
        except Unavailable:
            return False


class _Dashboard(Cluster):
    """The cluster, seen through its state API, so that the service need not join it."""

    def __init__(self, token: str) -> None:
        headers = {"Authorization": f"Bearer {token}"}
        self.is_gone = False
        # One client, because making one loads the certificates, which costs more than a request.
        self.url, self._client = "", httpx.Client(headers=headers, timeout=20, trust_env=False)

    def listed(self) -> list[Node]:
        try:
            response = self._client.get(f"{self.url}/api/v0/nodes")
            found = response.raise_for_status().json()["data"]["result"]["result"]
            self.is_gone = False
        except httpx.HTTPError as error:
            self.is_gone = isinstance(error, httpx.ConnectError)  # One that is slow is not.
            raise Unavailable(f"Ray does not answer at {self.url} ({error})") from error
        return [
            Node.from_ray(
                node["node_id"], platform.node(), node["node_ip"], node["resources_total"]
            )
            for node in found
            if node["state"] == "ALIVE"
        ]
