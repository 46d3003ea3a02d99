"""An MLflow server on SQLite."""

import contextlib
import logging
import shlex
import sqlite3
from pathlib import Path

import httpx

from cltheory_service.mirror.offline import OFFLINE_MLFLOW
from cltheory_service.runtime.file_systems import journal_mode
from cltheory_service.runtime.home import Home
from cltheory_service.runtime.processes.child import Child, wait_until
from cltheory_service.runtime.processes.environment import private_environment

logger = logging.getLogger(__name__)

_DATABASE = "mlflow.db"


class EmbeddedMlflow:
    """Starts at once. It asks for no token, so its `socket` lies in the private `scratch`."""

    def __init__(self, home: Home, scratch: Path) -> None:
        self._home, self._scratch, self.socket = home, scratch, scratch / "mlflow.socket"
        self._launch()

    def wait(self) -> None:
        wait_until(self._answers, self.process, "MLflow")

    def stop(self) -> None:
        self.process.stop()
        self._set_journal("DELETE")  # At rest, the database is one file.

    def revive(self) -> None:
        if not self.process.alive:
            self.stop()
            self._launch()
            logger.warning("MLflow had stopped, and is starting again")

    def _launch(self) -> None:
        self._set_journal(journal_mode(self._home.mlflow))  # A run takes five commits.
        # Artefacts are served through the server, so its database holds no path to them.
        self.process = Child(
            *("mlflow", "server", "--workers", "1", "--artifacts-destination", "artifacts"),
            *("--backend-store-uri", f"sqlite:///{_DATABASE}"),
            f"--uvicorn-opts=--no-access-log --uds {shlex.quote(str(self.socket))}",
            env=private_environment(self._scratch)
            | OFFLINE_MLFLOW
            | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"},
            cwd=self._home.mlflow,
            log=self._home.logs / "mlflow.log",
        )

    def _set_journal(self, mode: str) -> None:
        """Either mode works, so a database that is busy or on a full disk keeps the one it has."""
        path = self._home.mlflow / _DATABASE
        with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(path)) as db:
            db.execute(f"PRAGMA journal_mode = {mode}")

    def _answers(self) -> bool:
        transport = httpx.HTTPTransport(uds=str(self.socket), verify=False)
        with contextlib.suppress(httpx.HTTPError), httpx.Client(transport=transport) as client:
            return client.get("http://localhost/health").is_success
        return False
