"""Whether a service could keep its state where the settings say. Nothing is created or upgraded."""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cltheory_service.doctor.findings import gibibytes
from cltheory_service.errors import DiskFull, Unavailable
from cltheory_service.runtime import disk
from cltheory_service.runtime.file_systems import check_locks_reach_all_machines, is_on_network
from cltheory_service.runtime.home import Home
from cltheory_service.runtime.places import check_belongs, database_of, storage_of
from cltheory_service.settings import Settings
from cltheory_service.store.database import Database
from cltheory_service.store.service_lock import ServiceLock
from cltheory_service.store.tokens import Tokens
from cltheory_workers.storage import StorageError


def is_in_use(settings: Settings) -> bool:
    """Whether a service is running on the home."""
    try:
        with Home(settings.home).lock.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def check_home(settings: Settings, *, in_use: bool) -> str:
    home = Home(settings.home)
    with home.explaining():
        nearest = next(folder for folder in (home.root, *home.root.parents) if folder.exists())
        if nearest == home.root:
            home.check_not_shared()
        room = _room_in(nearest)
    if not settings.database_url:
        check_locks_reach_all_machines(nearest)
        room += ", on a network file system, where SQLite is slower" * is_on_network(nearest)
    if in_use:
        return f"a service is running on {home.root}, with {room}"
    return f"{home.root} {'is writable' if nearest == home.root else 'will be made'}, with {room}"


def check_database(settings: Settings, *, in_use: bool) -> str:
    with _existing_database(settings) as db:
        if db is None:
            return "SQLite, which will be made in the home"
        try:
            db.revisions()
        except Unavailable as error:
            on_server = "start PostgreSQL, or correct CLTHEORY_DATABASE_URL"
            in_home = "restore it from a backup, or set CLTHEORY_HOME to another folder"
            raise Unavailable(f"{error}; {on_server if db.is_server else in_home}") from error
        if not in_use:
            with contextlib.closing(ServiceLock(db)) as lock:
                lock.hold()
        db.check_not_newer()
        if db.is_current():
            return f"{db.name} has this version's schema"
        return f"{db.name} will get this version's schema at the next start"


def check_storage(settings: Settings) -> str:
    storage = storage_of(settings)
    in_home = storage.folder == Home(settings.home).storage
    if storage.folder and not (in_home or storage.folder.is_dir()):
        raise StorageError(f"there is no folder {storage.folder}; make it, or mount it")
    # A database that is out of order has a finding of its own.
    with contextlib.suppress(Unavailable), _existing_database(settings) as db:
        if db and (db.is_server or not in_home):
            check_belongs(storage, db)
    if in_home:
        return "in the home"
    if not storage.folder:
        storage.check()
        return f"{storage.uri} is writable"
    try:  # Its own check needs the mark, which only a service may leave.
        return f"{storage.uri} is writable, with {_room_in(storage.folder)}"
    except OSError as error:
        fix = "make it writable for this account, or set CLTHEORY_STORAGE to another folder"
        raise StorageError(f"cannot write to {storage.uri} ({error.strerror}); {fix}") from error


def has_token(settings: Settings) -> bool:
    """Whether a service would have one once it has started. True if that cannot be read."""
    with contextlib.suppress(Unavailable), _existing_database(settings) as db:
        if db is None or not db.revisions():
            return bool(settings.first_token_file)
        if db.is_current():
            tokens = Tokens(db)
            return tokens.any_in_use() or bool(settings.first_token_file and not tokens.ever_made())
    return True


@contextlib.contextmanager
def _existing_database(settings: Settings) -> Iterator[Database | None]:
    """None where opening it would create it."""
    with contextlib.closing(database_of(settings)) as db:
        yield db if db.is_server or os.path.isfile(db.name) else None  # noqa: PTH113  Never raises.


def _room_in(folder: Path) -> str:
    """Raises `OSError` unless a file can be made there."""
    if disk.is_full(folder):
        raise DiskFull(f"{folder}: {disk.FULL}")
    tempfile.TemporaryFile(dir=folder).close()
    return f"{gibibytes(disk.free_bytes(folder))} free"
