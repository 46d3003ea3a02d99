"""An MLflow server on SQLite."""

import contextlib
import logging
import sqlite3
from pathlib import Path

import httpx

from cltheory_service.errors import Unavailable
from cltheory_service.mirror.worker import OFFLINE_MLFLOW
from cltheory_service.runtime.home import Home
from cltheory_service.runtime.periodic import Periodic
from cltheory_service.runtime.processes.child import Child, wait_until
from cltheory_service.runtime.processes.environment import private_environment
from cltheory_service.runtime.processes.ports import LOOPBACK, listen, listen_preferring, port_of

logger = logging.getLogger(__name__)

_USUAL_PORT, _DATABASE = 5000, "mlflow.db"


class EmbeddedMlflow:
    """Starts at once. Call `wait` before using `url`."""

    def __init__(self, home: Home, scratch: Path) -> None:
        self._home, self._scratch = home, scratch
        self._launch(_free_port(_USUAL_PORT))

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self._port}"

    def wait(self) -> None:
        try:
            wait_until(self._answers, self.process, "MLflow")
        except Unavailable:  # Somebody may have taken the port while MLflow was importing.
            self.stop()
            self._launch(_free_port(0))
            wait_until(self._answers, self.process, "MLflow")

    def stop(self) -> None:
        self.process.stop()
        self._set_journal("DELETE")  # At rest, the database is one file.

    def revive(self) -> None:
        """If it has died, start it again at the same address. Raises `OSError` if that is taken."""
        if not self.process.alive:
            self.stop()
            listen(self._port).close()
            self._launch(self._port)
            logger.warning("MLflow had stopped, and is starting again")

    def _launch(self, port: int) -> None:
        self._port = port
        self._set_journal("WAL")  # A run takes five commits, each of which is then one write.
        # Artefacts are served through the server, so its database holds no path to them.
        self.process = Child(
            *("mlflow", "server", "--host", LOOPBACK, "--port", str(self._port), "--workers", "1"),
            *("--backend-store-uri", f"sqlite:///{_DATABASE}"),
            *("--artifacts-destination", "artifacts", "--uvicorn-opts", "--no-access-log"),
            env=private_environment(self._scratch)
            | OFFLINE_MLFLOW
            | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            cwd=self._home.mlflow,
            log=self._home.logs / "mlflow.log",
        )

    def _set_journal(self, mode: str) -> None:
        """Either mode works, so a database that is busy or on a full disk keeps the one it has."""
        path = self._home.mlflow / _DATABASE
        with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(path)) as db:
            db.execute(f"PRAGMA journal_mode = {mode}")

    def _answers(self) -> bool:
        if not self.process.listens_on(self._port):
            return False
        try:
            return httpx.get(f"{self.url}/health", trust_env=False).is_success
        except httpx.HTTPError:
            return False


class MlflowKeeper(Periodic):
    def __init__(self, server: EmbeddedMlflow) -> None:
        super().__init__("restarting MLflow", seconds=5)
        self._server = server

    def tick(self) -> None:
        self._server.revive()


def _free_port(preferred: int) -> int:
    with listen_preferring(preferred) as probe:
        return port_of(probe)
