"""Connections, transactions and migrations."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, create_engine, event
from sqlalchemy.exc import DatabaseError
from sqlalchemy.orm import Session

from cltheory_service import disk
from cltheory_service.errors import DiskFull, Unavailable

_SCRIPTS = Path(__file__).with_name("migrations")
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")


class Database:
    def __init__(self, url: str) -> None:
        self.url = url
        self.engine = create_engine(url, max_overflow=-1)
        if self.engine.dialect.name == "sqlite":
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)

    @contextlib.contextmanager
    def read(self) -> Iterator[Session]:
        """One consistent view."""
        with Session(self.engine) as session:
            yield session

    @contextlib.contextmanager
    def write(self) -> Iterator[Session]:
        """One transaction, committed on leaving."""
        engine = self.engine.execution_options(writes=True)
        try:
            with Session(engine, expire_on_commit=False) as session, session.begin():
                yield session
        except DatabaseError as error:
            if getattr(error.orig, "sqlite_errorname", None) in _NO_ROOM:
                raise DiskFull(f"nothing was changed: {disk.FULL}") from error
            raise

    def is_current(self) -> bool:
        """Whether it has just the schema of this version."""
        from alembic import migration, script

        with self.engine.connect() as connection:
            found = migration.MigrationContext.configure(connection).get_current_revision()
        return found == script.ScriptDirectory(_SCRIPTS).get_current_head()

    def migrate(self) -> None:
        """Create the schema, or bring it up to date."""
        from alembic import command, config, util  # Slow to import, and drivers never migrate.

        alembic = config.Config()
        alembic.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
        try:
            with self.write() as session:
                alembic.attributes["connection"] = session.connection()
                command.upgrade(alembic, "head")
        except util.CommandError as error:
            message = f"the database was written by a newer cltheory ({error}); upgrade cltheory"
            raise Unavailable(message) from error
        except DatabaseError as error:
            place = self.engine.url.database
            raise Unavailable(f"cannot open the database {place} ({error.orig})") from error

    def close(self) -> None:
        self.engine.dispose()


def _configure_sqlite(connection: Any, _: Any) -> None:
    connection.isolation_level = None  # Or the driver would begin transactions late, by itself.
    for pragma in ("busy_timeout = 60000", "journal_mode = WAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A reader that later writes fails at once if another wrote meanwhile. So writers queue first.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
