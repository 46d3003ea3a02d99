"""Keeps a second service off a database on a server. A home's lock does that for SQLite."""

import contextlib

from sqlalchemy import Connection, func, select, text

from cltheory_service.errors import Conflict, Unavailable
from cltheory_service.store.database import Database
from cltheory_service.store.dialects import SERVICE_LOCK


class ServiceLock:
    """A lock that ends with its connection, and so with its process however that ends."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._connection: Connection | None = None

    def hold(self) -> None:
        """Take it, or take it again after the server's restart. Raises `Conflict`."""
        if not self._db.is_server or self._is_held():
            return
        self.close()
        with self._db.explaining():
            connection = self._db.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
            self._connection = connection
            taken = connection.scalar(select(func.pg_try_advisory_lock(SERVICE_LOCK)))
        if not taken:
            self.close()
            raise Conflict(
                f"another cltheory is using the database {self._db.name}; send your sweep to its "
                "API, stop it, or set CLTHEORY_DATABASE_URL to another database"
            )

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            with contextlib.suppress(Unavailable), self._db.explaining():
                if not connection.invalidated:
                    connection.execute(select(func.pg_advisory_unlock_all()))
            connection.close()

    def _is_held(self) -> bool:
        if self._connection and not self._connection.invalidated:
            with contextlib.suppress(Unavailable), self._db.explaining():
                return bool(self._connection.scalar(select(1)))
        return False


def is_served(db: Database) -> bool:
    """Whether some service holds the lock."""
    held = text(
        "SELECT true FROM pg_locks l JOIN pg_database d ON d.oid = l.database WHERE l.granted "
        f"AND l.locktype = 'advisory' AND l.objid = {SERVICE_LOCK} "
        "AND d.datname = current_database()"
    )
    with db.read() as session:
        return bool(session.scalar(held))
