"""The folder that holds the service's state. Nothing in it names its place, so it can move."""

import contextlib
import errno
import fcntl
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import filelock
from sqlalchemy import URL

from cltheory_service.errors import Conflict, Unavailable
from cltheory_service.runtime.file_systems import is_on_network


class Home:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.storage = root / "storage"
        self.cache = root / "cache"
        self.mlflow = root / "mlflow"
        self.logs = root / "logs"
        self.plots = root / "plots"
        self.reports = root / "reports"
        self.service_log = self.logs / "service.log"
        self.lock = root / "lock"
        self.ray_token = root / "ray-token"
        self.database_url = str(URL.create("sqlite", database=str(root / "cltheory.db")))

    def driver_log(self, sweep_id: str) -> Path:
        return self.logs / f"driver-{sweep_id}.log"

    def made(self) -> Self:
        """With the folders that a node needs. Several nodes may share it, so it is not claimed."""
        self.root.mkdir(0o700, parents=True, exist_ok=True)
        for folder in (self.logs, self.cache):
            folder.mkdir(exist_ok=True)
        return self

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Create the folder if need be, and keep other accounts and any second service out."""
        with contextlib.ExitStack() as locks:
            with self.explaining():
                self.root.mkdir(0o700, parents=True, exist_ok=True)
                self.check_not_shared()
                if self.root.stat().st_mode & 0o077:
                    self.root.chmod(0o700)
                made = self.storage, self.cache, self.mlflow, self.logs, self.plots, self.reports
                for folder in made:
                    folder.mkdir(parents=True, exist_ok=True)
                locks.enter_context(filelock.FileLock(self.lock, blocking=False))
                if is_on_network(self.root):  # On some, only SQLite's kind of lock is shared.
                    other = locks.enter_context(self.lock.with_suffix(".posix").open("a"))
                    fcntl.lockf(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield

    def check_not_shared(self) -> None:
        """Raises `PermissionError` for a folder such as /tmp, though not for a new tmpfs."""
        mode = self.root.stat().st_mode
        if mode & 0o077 and mode & stat.S_ISVTX and any(self.root.iterdir()):
            raise PermissionError(errno.EPERM, "it is everybody's folder")

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Turns a failure to use the folder into one that a user can act on."""
        try:
            yield
        except (filelock.Timeout, BlockingIOError):
            raise Conflict(
                f"another cltheory is using the database in {self.root}; send your sweep to its "
                "API, stop it, or set CLTHEORY_HOME to another folder"
            ) from None
        except OSError as error:
            raise Unavailable(
                f"cannot keep state in {self.root} ({error.strerror}); "
                "set CLTHEORY_HOME to a folder of your own, which you can write to"
            ) from error
