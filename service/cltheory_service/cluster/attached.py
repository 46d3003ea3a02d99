"""A Ray cluster of several machines, in which the service is a node that takes no trials.

Tune's drivers need a node beside them, and must stay here with the database's credentials. With
`ray_head`, that node is the cluster's head.
"""

import logging
import threading
from collections.abc import Mapping
from pathlib import Path

from cltheory_core.config import NUMERICS_VERSION
from cltheory_service.cluster.node_list import CENSUS, Census
from cltheory_service.cluster.ray_node import (
    NO_TRIALS,
    RayNode,
    check_reachable,
    head_options,
    ray_token,
)
from cltheory_service.cluster.warmth import forked, warm_environment
from cltheory_service.errors import Unavailable
from cltheory_service.runtime.home import Home
from cltheory_service.runtime.periodic import Periodic
from cltheory_service.runtime.processes.child import Child, wait_until
from cltheory_service.runtime.processes.environment import ensure_secret, s3_credentials
from cltheory_service.runtime.processes.ports import listen, listen_preferring
from cltheory_service.settings import Address, Settings

logger = logging.getLogger(__name__)

DASHBOARD_PORT = 8265


class AttachedRay(Periodic):
    """Call `wait` first. From then on it joins again whenever it has lost the cluster."""

    def __init__(self, home: Home, scratch: Path, settings: Settings) -> None:
        """The list of nodes is kept in `scratch`, and drivers run there."""
        super().__init__("joining Ray", seconds=1)
        self._home, self._scratch, self._settings = home, scratch, settings
        self._head = Address.parse(str(settings.ray_address))
        self.url = f"http://{self._head.host}:{DASHBOARD_PORT}"
        self._options: dict[str, object] = {"address": self._head, **NO_TRIALS}
        if settings.ray_head:
            check_can_lead(self._head)
            with listen_preferring(DASHBOARD_PORT) as free:
                dashboard = Address(*free.getsockname())
            self.url, self._options = f"http://{dashboard}", head_options(self._head, dashboard)
        self.cluster = Census(scratch / CENSUS, str(self._head))
        self.cluster.clear()
        self.token: str | None = None
        self._node: RayNode | None = None
        self._inspector: Child | None = None
        self._drivers: list[Child] = []
        self._launching = threading.Lock()

    def wait(self) -> None:
        """Raises `Unavailable` with the cause, so that a wrong address or token shows at once."""
        self._join()
        self.start()

    def tick(self) -> None:
        if self._node and self._inspector:
            if self._is_joined():
                return
            logger.warning("lost Ray at %s; logs/inspector.log may say why", self._head)
        self._leave()
        self._join()
        logger.info("joined Ray again")

    def launch(self, *arguments: str, env: Mapping[str, str], log: Path) -> Child:
        with self._launching:
            self.cluster.listed()
            if not (self._node and self._is_joined()):
                raise Unavailable(f"the service has lost Ray at {self._head}, and joins it again")
            driver = self._start(self._node, forked(self._node.folder, *arguments), env, log)
            self._drivers = [*(other for other in self._drivers if other.alive), driver]
            return driver

    def stop(self) -> None:
        super().stop()
        self._leave()

    def _is_joined(self) -> bool:
        node, inspector = self._node, self._inspector
        return bool(node and node.process.alive and inspector and inspector.alive)

    def _join(self) -> None:
        self.token, warm = ray_token(self._settings), warm_environment(self._settings, "drivers")
        if self._settings.ray_head:
            self.token = self.token or ensure_secret(self._home.ray_token)
        else:
            check_reachable(self._head)
        logs = self._home.logs
        self._node = node = RayNode(self._head, self.token, self._options, logs / "ray.log", warm)
        node.wait(lambda: self.stopping)
        self._inspector = inspector = self._start(
            node,
            (
                "cltheory_service.cluster.inspector",
                str(NUMERICS_VERSION),
                str(self._settings.storage),
            ),
            s3_credentials() | {"CLTHEORY_DRIVER_LOG": str(self._home.service_log)},
            logs / "inspector.log",
        )
        wait_until(
            lambda: self.stopping or self.cluster.file.exists(), inspector, "The nodes' inspector"
        )

    def _leave(self) -> None:
        with self._launching:
            node, inspector, self._node, self._inspector = self._node, self._inspector, None, None
            for driver in self._drivers:  # They hang or die without their node, and are blameless.
                driver.ask_to_stop()
        if inspector:
            inspector.stop()
        self.cluster.clear()
        if node:
            node.stop()

    def _start(
        self, node: RayNode, arguments: tuple[str, ...], env: Mapping[str, str], log: Path
    ) -> Child:
        place = {
            "RAY_ADDRESS": str(self._head),
            "CLTHEORY_DRIVER_IP": node.ip or "",
            "CLTHEORY_DRIVER_TEMP": str(node.temp_dir),
            "CLTHEORY_DRIVER_CENSUS": str(self.cluster.file),
        }
        return Child(
            *arguments, env={**node.environment, **place, **env}, cwd=self._scratch, log=log
        )


class DistantRay:
    """A cluster that `cltheory node drivers` has joined. The service only reads its list of nodes.

    So no code that Ray starts, and no pickle that a worker sends, runs beside its credentials.
    """

    def __init__(self, settings: Settings, drivers_home: Path) -> None:
        head = Address.parse(str(settings.ray_address))
        self.url, self.token = f"http://{head.host}:{DASHBOARD_PORT}", ray_token(settings)
        self.cluster = Census(drivers_home / CENSUS, f"{head}, or `cltheory node drivers` is down")

    def wait(self) -> None:
        """The service starts without it, since `cltheory node drivers` waits for the schema."""


def check_can_lead(head: Address) -> None:
    try:
        listen(head.port, head.host).close()
    except OSError as error:
        fix = "set CLTHEORY_RAY_HEAD to a name of this machine and a free port"
        raise Unavailable(f"Ray's head cannot listen at {head} ({error.strerror}); {fix}") from None
