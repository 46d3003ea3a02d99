"""What SQLite and PostgreSQL each need, so that the store can treat them alike."""

import functools
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, text
from sqlalchemy.orm import Session

from cltheory_service.runtime.file_systems import journal_mode

WRITERS_LOCK, SERVICE_LOCK, BACKUP_LOCK = 0x636C7401, 0x636C7402, 0x636C7403
"""Keys of PostgreSQL's advisory locks, which are separate for each database.

deploy/archive.sh takes the last.
"""

_CONNECTION = {
    "application_name": "cltheory",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}
_SESSION = {
    "timezone": "UTC",
    "extra_float_digits": "3",  # A server set to fewer would round every measurement that it sends.
    "lock_timeout": "90s",
    # A client that hangs or vanishes must not keep its locks.
    "idle_in_transaction_session_timeout": "60s",
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "4",
}


def engines(url: URL, patience: float) -> tuple[Engine, Engine]:
    """On one pool: an engine whose transactions see one moment, and an engine for writing.

    On SQLite, a writer waits `patience` seconds for its turn.
    """
    if url.get_backend_name() == "sqlite":
        engine = create_engine(url, max_overflow=-1, connect_args={"timeout": patience})
        journal = journal_mode(Path(str(url.database)))
        event.listen(engine, "connect", functools.partial(_configure_sqlite, journal))
        event.listen(engine, "begin", _begin_sqlite)
        return engine, engine.execution_options(writes=True)
    engine = create_engine(
        url,
        connect_args={name: v for name, v in _CONNECTION.items() if name not in url.query},
        isolation_level="REPEATABLE READ",
        pool_pre_ping=True,
        max_overflow=25,
    )
    event.listen(engine, "connect", _configure_postgresql)
    # A writer first waits for its lock, and must then see what the last holder wrote.
    return engine, engine.execution_options(isolation_level="READ COMMITTED")


def allow_pauses(session: Session) -> None:
    """On PostgreSQL, lets this transaction stand idle while slow work is done outside it."""
    session.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))


def _configure_postgresql(connection: Any, _: Any) -> None:
    for setting in _SESSION.items():
        connection.execute("SELECT set_config(%s, %s, false)", setting)
    connection.commit()


def _configure_sqlite(journal: str, connection: Any, _: Any) -> None:
    connection.isolation_level = None  # Or the driver would begin transactions late, by itself.
    for pragma in (f"journal_mode = {journal}", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A reader that later writes fails at once if another wrote meanwhile. So writers queue first.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
