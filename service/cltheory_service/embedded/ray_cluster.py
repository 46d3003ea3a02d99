"""A one-node Ray cluster with its dashboard, and the Tune drivers that attach to it."""

from __future__ import annotations

import json
import secrets
from pathlib import Path

from cltheory_service.cluster import RayDashboard
from cltheory_service.embedded.environment import private_environment
from cltheory_service.embedded.ports import LOOPBACK
from cltheory_service.embedded.waiting import wait_until
from cltheory_service.errors import Unavailable
from cltheory_service.home import Home
from cltheory_service.processes.child import Child
from cltheory_service.settings import Settings
from cltheory_service.store.records import Lease


class EmbeddedRay:
    """Starts at once. Call `wait` before anything else but `stop`. `scratch` ends with it."""

    def __init__(self, home: Home, scratch: Path, settings: Settings) -> None:
        self._home, self._scratch, self._settings = home, scratch, settings
        self._token = _ensure_token(home.ray_token)
        # Without this file in HOME, the dashboard queries the clouds' metadata addresses as it
        # starts, even with usage statistics off.
        (scratch / "ray_bootstrap_config.yaml").write_text("{}")
        self._environment = private_environment(scratch) | {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"http://{LOOPBACK}:1/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps Ray to loopback.
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(home.ray_token),
        }
        resources = {"num_cpus": settings.cpus, "num_gpus": settings.gpus}
        (scratch / "resources.json").write_text(json.dumps(resources))
        self.process = Child(
            "cltheory_service.embedded.ray_head",
            env=self._environment,
            cwd=scratch,
            log=home.logs / "ray.log",
            owns_cwd=True,
        )

    def wait(self) -> None:
        announcement = self._scratch / "addresses.json"
        wait_until(announcement.exists, self.process, "Ray")
        addresses = json.loads(announcement.read_text())
        self._address: str = addresses["cluster"]
        self.url: str = addresses["dashboard"]
        self.cluster = RayDashboard(self.url, self._token)
        wait_until(self._answers, self.process, "Ray's dashboard")

    def launch_driver(self, lease: Lease) -> Child:
        if not self.process.alive:
            raise Unavailable("Ray has stopped")
        return Child(
            "cltheory_service.scheduling.driver",
            *(lease.sweep_id, str(lease.epoch)),
            env=self._environment
            | {
                "RAY_ADDRESS": self._address,
                "CLTHEORY_DRIVER_DATABASE": self._home.database_url,
                "CLTHEORY_DRIVER_STORAGE": str(self._home.storage),
                "CLTHEORY_DRIVER_LOG": str(self._home.service_log),
                "CLTHEORY_CHECKPOINT_SECONDS": str(self._settings.checkpoint_seconds),
            },
            cwd=self._scratch,
            log=self._home.logs / f"driver-{lease.sweep_id}.log",
        )

    def stop(self) -> None:
        self.process.stop()

    def _answers(self) -> bool:
        try:
            return bool(self.cluster.nodes())
        except Unavailable:
            return False


def _ensure_token(path: Path) -> str:
    """Kept from one start to the next, so that a browser stays signed in."""
    path.touch(mode=0o600)
    if not path.read_text().strip():
        path.write_text(secrets.token_hex(32) + "\n")
    return path.read_text().strip()
