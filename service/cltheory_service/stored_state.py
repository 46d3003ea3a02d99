"""The stored state: a home, its database and its storage, wherever the settings put them."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from cltheory_service.catalog.plugin_history import recall_plugins
from cltheory_service.datasets.folders import Registrations
from cltheory_service.datasets.uploads import Datasets
from cltheory_service.errors import DiskFull
from cltheory_service.records import Progress
from cltheory_service.reports.cache import Reports
from cltheory_service.runtime import disk
from cltheory_service.runtime.home import Home
from cltheory_service.runtime.places import Places, database_of, upgrade
from cltheory_service.runtime.sharing import Shared
from cltheory_service.settings import Settings
from cltheory_service.spec.document import read_document
from cltheory_service.spec.plan import CheckedSpec
from cltheory_service.store import sweeps
from cltheory_service.store.drivers_role import confine_drivers
from cltheory_service.store.service_lock import ServiceLock
from cltheory_service.store.tokens import Tokens


@dataclass(frozen=True)
class StoredState(Places):
    lock: ServiceLock
    datasets: Datasets
    registrations: Registrations
    reports: Reports
    progress: Shared[Progress] = field(default_factory=Shared)
    growing: dict[str, threading.Lock] = field(default_factory=lambda: defaultdict(threading.Lock))
    """By sweep. Held while working out what to add to it."""
    work_added: threading.Event = field(default_factory=threading.Event)
    """Wakes fair sharing, which would find the same in SQL a little later."""

    @property
    def tokens(self) -> Tokens:
        return Tokens(self.db)

    @property
    def database_server(self) -> str | None:
        """In words. None for the home's own SQLite."""
        return f"the database {self.db.name}" if self.db.is_server else None

    def check_room(self) -> None:
        if self.is_full():
            raise DiskFull(disk.FULL)

    def check(self, content: bytes) -> CheckedSpec:
        return CheckedSpec(read_document(content), self.datasets.for_specs())


@contextlib.contextmanager
def open_state(settings: Settings) -> Iterator[StoredState]:
    """Claim the home and the database, create or upgrade the schema, and check the storage."""
    home = Home(settings.home)
    with (
        home.claim(),
        contextlib.closing(database_of(settings)) as db,
        contextlib.closing(ServiceLock(db)) as lock,
    ):
        lock.hold()
        recall_plugins(home.root)
        storage = upgrade(db, settings)
        if settings.drivers_home:
            confine_drivers(db)
        sweeps.purge(db)
        db.shrink(at_start=True)
        datasets = Datasets(db, storage, home.cache, settings.max_upload_bytes)
        datasets.recover()
        with contextlib.closing(Registrations(datasets)) as registrations:
            yield StoredState(
                home, db, storage, lock, datasets, registrations, Reports(db, storage)
            )
