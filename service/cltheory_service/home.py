"""The folder that holds all state. Nothing in it refers to its own location, so it can move."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock
from sqlalchemy import URL

from cltheory_service.errors import Conflict, Unavailable
from cltheory_service.store.database import Database


@dataclass(frozen=True)
class Home:
    root: Path

    @property
    def database_url(self) -> str:
        return URL.create("sqlite", database=str(self.root / "cltheory.db")).render_as_string()

    @property
    def storage(self) -> Path:
        return self.root / "storage"

    @property
    def mlflow(self) -> Path:
        return self.root / "mlflow"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def service_log(self) -> Path:
        return self.logs / "service.log"

    @property
    def plots(self) -> Path:
        return self.root / "plots"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def ray_token(self) -> Path:
        return self.root / "ray-token"

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Create the folder if need be, and keep any second service out of it."""
        lock = filelock.FileLock(self.root / "lock", blocking=False)
        try:
            for folder in (self.storage, self.mlflow, self.logs, self.plots, self.reports):
                folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise Conflict(
                f"another cltheory is using the database in {self.root}; send your sweep to its "
                "API, stop it, or set CLTHEORY_HOME to another folder"
            ) from None
        except OSError as error:
            raise Unavailable(
                f"cannot keep state in {self.root} ({error.strerror}); "
                "set CLTHEORY_HOME to a folder that you can write to"
            ) from error
        try:
            yield
        finally:
            lock.release()


@contextlib.contextmanager
def open_database(home: Home) -> Iterator[Database]:
    """Even while a service is using it. Only a home that is free is created or upgraded."""
    with contextlib.ExitStack() as cleanup:
        db = cleanup.enter_context(contextlib.closing(Database(home.database_url)))
        try:
            cleanup.enter_context(home.claim())
        except Conflict:
            if not db.is_current():
                raise Conflict(
                    f"another version of cltheory is using {home.root}; stop it"
                ) from None
        else:
            db.migrate()
        yield db
