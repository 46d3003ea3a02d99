"""Opening the database and the storage that the settings name."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cltheory_service.errors import Conflict, Unavailable
from cltheory_service.runtime import disk
from cltheory_service.runtime.file_systems import check_locks_reach_all_machines
from cltheory_service.runtime.home import Home
from cltheory_service.settings import Settings
from cltheory_service.store.database import Database
from cltheory_service.store.service_lock import ServiceLock
from cltheory_service.store.tokens import Tokens as Tokens
from cltheory_workers.storage import Storage, StorageError, open_storage
from cltheory_workers.storage.base import MARK


@dataclass(frozen=True)
class Places:
    """Where the state is. Keeping the drivers needs no more."""

    home: Home
    db: Database
    storage: Storage
    slots_changed: threading.Event = field(default_factory=threading.Event, kw_only=True)
    """Wakes the supervisor, which would find the same in SQL a little later."""

    @property
    def folders(self) -> tuple[Path, Path | None]:
        """Those on whose disks it needs room."""
        return self.home.root, self.storage.folder

    def is_full(self) -> bool:
        return disk.is_full(*self.folders)


def database_of(settings: Settings) -> Database:
    if not (url := settings.database_url):
        check_locks_reach_all_machines(settings.home)
    return Database(url.get_secret_value() if url else Home(settings.home).database_url)


def storage_of(settings: Settings) -> Storage:
    return open_storage(settings.storage or str(Home(settings.home).storage))


def upgrade(db: Database, settings: Settings) -> Storage:
    """Create or upgrade the schema, once the storage has proved to be the database's own.

    Gives that storage.
    """
    storage = storage_of(settings)
    try:
        if settings.storage or db.is_server:
            _adopt(storage, db)
        else:
            storage.mark()
        db.migrate(storage)
    except StorageError as error:
        raise Unavailable(f"CLTHEORY_STORAGE: {error}") from error
    return storage


def check_belongs(storage: Storage, db: Database) -> None:
    """One that lacks the database's files is the wrong place, unless an admin has marked it."""
    if not storage.folder:
        storage.ping()
    if {MARK, "trials", "datasets"}.isdisjoint(storage.names("")) and db.refers_to_files():
        raise StorageError(
            f"{storage.uri} has none of the files that the database refers to; name the right one, "
            f"mount it, or copy the old one to it. To go on without them, put an empty "
            f"file named {MARK} there"
        )


def _adopt(storage: Storage, db: Database) -> None:
    check_belongs(storage, db)
    storage.mark()
    if not disk.is_full(storage.folder):  # Reading needs no room.
        storage.check()


@contextlib.contextmanager
def open_tokens(settings: Settings) -> Iterator[Tokens]:
    """Even while a service is running. Only a database that is free is created or upgraded."""
    with contextlib.closing(database_of(settings)) as db:
        exists = db.is_server or Path(db.name).is_file()
        if not (exists and db.is_current()):
            try:
                with Home(settings.home).claim(), contextlib.closing(ServiceLock(db)) as lock:
                    lock.hold()
                    upgrade(db, settings)
            except Conflict:
                raise Conflict(
                    f"{db.name} lacks this version's schema, and a service is running; stop it, "
                    "or use its version and its CLTHEORY_DATABASE_URL"
                ) from None
        yield Tokens(db)
