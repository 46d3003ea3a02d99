"""The folder that holds the service's state. Nothing in it names its place, so it can move."""

import contextlib
import errno
import fcntl
import stat
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import filelock
from sqlalchemy import URL

from cltheory_service.errors import Conflict, Unavailable
from cltheory_service.runtime import disk
from cltheory_service.runtime.file_systems import check_locks_reach_all_machines, is_on_network
from cltheory_service.settings import Settings
from cltheory_service.store.database import Database
from cltheory_service.store.service_lock import ServiceLock
from cltheory_service.store.tokens import Tokens as Tokens
from cltheory_workers.storage import Storage, StorageError, open_storage
from cltheory_workers.storage.base import MARK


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
