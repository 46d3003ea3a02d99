"""Connections, transactions and migrations."""

import contextlib
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Executable, Select, func, inspect, make_url, select, text
from sqlalchemy.exc import DatabaseError, OperationalError
from sqlalchemy.exc import TimeoutError as NoFreeConnection
from sqlalchemy.orm import Session

from cltheory_service.errors import DiskFull, Unavailable
from cltheory_service.records import Record
from cltheory_service.runtime import disk
from cltheory_service.store.dialects import BACKUP_LOCK, WRITERS_LOCK, allow_pauses, engines
from cltheory_workers.storage import Storage

_SCRIPTS = Path(__file__).with_name("migrations")
_SQLITE_NO_ROOM, _POSTGRESQL_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE"), "53100"
_SQLITE_BUSY = ("SQLITE_BUSY", "SQLITE_LOCKED")
_ROWS_PER_BATCH, _LONGEST_POLL = 250, 0.1
RecordT = TypeVar("RecordT", bound=Record)
ValueT = TypeVar("ValueT")


class Database:
    """Its transactions raise `Unavailable` while a server is out of reach.

    So they do on SQLite, after waiting `patience` seconds for another writer.
    """

    def __init__(self, url: str, patience: float = 15) -> None:
        self.url, place = url, make_url(url)
        self.engine, self._writer = engines(place, patience)
        self.is_server = self.engine.dialect.name == "postgresql"
        host = place.host or place.query.get("host") or "this machine"
        self.name = f"{place.database} on {host}" if self.is_server else str(place.database)
        """Fit to show, which the URL is not."""
        self._watcher: sqlite3.Connection | None = None
        self._watching = threading.Lock()

    @contextlib.contextmanager
    def read(self) -> Iterator[Session]:
        """One consistent view."""
        with self.explaining(), Session(self.engine) as session:
            yield session

    @contextlib.contextmanager
    def write(self, *, exclusive: bool = False) -> Iterator[Session]:
        """One transaction, committed on leaving.

        One that decides by what it reads must lock those rows. If it decides by their absence, it
        must be `exclusive`: such transactions take turns, as all do on SQLite.
        """
        session = Session(self._writer, expire_on_commit=False)
        with self.explaining(), session, session.begin():
            if exclusive and self.is_server:
                session.execute(select(func.pg_advisory_xact_lock(WRITERS_LOCK)))
            yield session

    @contextlib.contextmanager
    def between_backups(self) -> Iterator[bool]:
        """False while a backup is being made. With True, none starts until the block has ended.

        What must agree with SQL changes only then: MLflow, and which files the storage has lost.
        """
        if not self.is_server:
            yield True
            return
        with self.read() as session:
            allow_pauses(session)
            yield bool(session.scalar(select(func.pg_try_advisory_xact_lock_shared(BACKUP_LOCK))))

    def batches(
        self, items: Sequence[ValueT], rows_each: int = 1
    ) -> Iterator[tuple[Sequence[ValueT], bool]]:
        """For a large change, a transaction's worth at a time, and whether that is the last.

        SQLite's writers poll for its one lock, so it is left free for half of the time.
        """
        size = max(1, _ROWS_PER_BATCH // rows_each)
        for start in range(0, len(items) or 1, size):
            began, last = time.monotonic(), start + size >= len(items)
            yield items[start : start + size], last
            if not (last or self.is_server):
                time.sleep(min(time.monotonic() - began, _LONGEST_POLL))

    def shrink(self, *, at_start: bool = False) -> None:
        """Give free space back, as far as SQLite can now. PostgreSQL reuses its own."""
        if self.is_server:
            return
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(sqlite3.connect(self.name, timeout=0.2, isolation_level=None)) as db,
        ):
            if at_start and db.execute("PRAGMA auto_vacuum").fetchone() == (0,):
                db.executescript("PRAGMA auto_vacuum = FULL; VACUUM")  # It lasts.
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def version(self) -> int | None:
        """A number that changes with each commit of any process. Only SQLite has one."""
        if self.is_server:
            return None
        with self._watching, contextlib.suppress(sqlite3.Error):
            self._watcher = self._watcher or sqlite3.connect(self.name, 0, check_same_thread=False)
            return int(self._watcher.execute("PRAGMA data_version").fetchone()[0])
        return None

    def records(self, kind: type[RecordT], query: Executable) -> list[RecordT]:
        """Each row that a query selects, as a record."""
        with self.read() as session:
            return [kind.model_validate(row) for row in session.scalars(query)]

    def scalar(self, query: Select[ValueT]) -> ValueT | None:
        with self.read() as session:
            return session.scalar(query)

    def execute(self, statement: Executable) -> None:
        """As a transaction of its own."""
        with self.write() as session:
            session.execute(statement)

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Turns the failures that are no fault of ours into ones that a user can act on."""
        try:
            yield
        except NoFreeConnection as error:
            raise Unavailable(f"the database {self.name} is too busy; try again") from error
        except DatabaseError as error:
            if getattr(error.orig, "sqlite_errorname", None) in _SQLITE_NO_ROOM:
                raise DiskFull(f"nothing was changed: {disk.FULL}") from error
            if str(getattr(error.orig, "sqlite_errorname", "")).startswith(_SQLITE_BUSY):
                raise Unavailable("the database is too busy; try again") from error
            if getattr(error.orig, "sqlstate", None) == _POSTGRESQL_NO_ROOM:
                raise DiskFull("nothing was changed: the database's disk is full") from error
            lost = isinstance(error, OperationalError) or error.connection_invalidated
            if self.is_server and lost:
                cause = str(error.orig).partition("\n")[0]
                raise Unavailable(f"cannot use the database {self.name} ({cause})") from error
            raise

    def is_current(self) -> bool:
        """Whether it has just the schema of this version."""
        from alembic import script

        return self.revisions() == (script.ScriptDirectory(_SCRIPTS).get_current_head(),)

    def check_not_newer(self) -> None:
        """Raises `Unavailable` for a schema that `migrate` would refuse."""
        from alembic import script

        with self._opening():
            script.ScriptDirectory(_SCRIPTS).get_revisions(self.revisions())

    def revisions(self) -> tuple[str, ...]:
        """Of its schema. An empty database has none."""
        from alembic import migration

        with self._opening(), self.read() as session:
            return migration.MigrationContext.configure(session.connection()).get_current_heads()

    def refers_to_files(self) -> bool:
        """Whether it has an artefact or an upload, under any version's schema."""
        with self._opening(), self.read() as session:
            tables = {"artifacts", "uploads"} & {*inspect(session.connection()).get_table_names()}
            return any(session.scalar(text(f"SELECT 1 FROM {name} LIMIT 1")) for name in tables)

    def migrate(self, storage: Storage) -> None:
        """Create the schema, or bring it up to date. Old records may need the stored files."""
        from alembic import command, config  # Slow to import, and drivers never migrate.

        alembic = config.Config(attributes={"storage": storage})
        alembic.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
        with self._opening(), self.write(exclusive=True) as session:
            if self.is_server:  # A migration may pause to fetch a large file.
                allow_pauses(session)
            alembic.attributes["connection"] = session.connection()
            command.upgrade(alembic, "head")

    def close(self) -> None:
        self.engine.dispose()
        with self._watching:
            if self._watcher:
                self._watcher.close()
            self._watcher = None

    @contextlib.contextmanager
    def _opening(self) -> Iterator[None]:
        from alembic import util

        try:
            yield
        except util.CommandError as error:
            raise Unavailable(
                f"the database {self.name} was written by a newer cltheory, or by another program "
                f"({error}); upgrade cltheory, or give it a database of its own"
            ) from error
        except DatabaseError as error:
            raise Unavailable(f"cannot open the database {self.name} ({error.orig})") from error
