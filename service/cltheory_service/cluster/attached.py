"""A Ray cluster that is not the service's own, which it joins as a node that takes no trials.

Tune's drivers need a node beside them, and must stay here with the database's credentials.
"""

import logging
import threading
from collections.abc import Mapping
from pathlib import Path

from cltheory_core.config import NUMERICS_VERSION
from cltheory_service.cluster.node_list import Census
from cltheory_service.cluster.ray_node import NO_TRIALS, RayNode, check_reachable, ray_token
from cltheory_service.cluster.warmth import forked, warm_environment
from cltheory_service.errors import Unavailable
from cltheory_service.runtime.home import Home
from cltheory_service.runtime.periodic import Periodic
from cltheory_service.runtime.processes.child import Child, wait_until
from cltheory_service.runtime.processes.environment import s3_credentials
from cltheory_service.settings import Address, Settings

logger = logging.getLogger(__name__)

DASHBOARD_PORT = 8265


class AttachedRay(Periodic):
    """Call `wait` first. From then on it joins again whenever it has lost the cluster."""

    def __init__(self, home: Home, scratch: Path, settings: Settings) -> None:
        super().__init__("joining Ray", seconds=1)
        self._home, self._scratch, self._settings = home, scratch, settings
        self._head = Address.parse(str(settings.ray_address))
        self.url = f"http://{self._head.host}:{DASHBOARD_PORT}"
        self.cluster = Census(scratch / "nodes.json", str(self._head))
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
        check_reachable(self._head)
        options, logs = {"address": self._head, **NO_TRIALS}, self._home.logs
        self.token, warm = ray_token(self._settings), warm_environment(self._settings, "drivers")
        self._node = node = RayNode(self._head, self.token, options, logs / "ray.log", warm)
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
