"""Recent reports, kept because their figures are slow to draw."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from cachetools import LRUCache

from cltheory_service.errors import NotFound
from cltheory_service.store.database import Database
from cltheory_service.store.progress import progress_of
from cltheory_workers.storage import Storage

if TYPE_CHECKING:
    from cltheory_service.reports.content import Report


class Reports:
    def __init__(self, db: Database, storage: Storage) -> None:
        self._db, self._storage = db, storage
        self._recent: LRUCache[tuple[str, int], Report] = LRUCache(8)
        self._lock, self._building = (
            threading.Lock(),
            WeakValueDictionary[str, threading.Semaphore](),
        )

    def of(self, sweep_id: str, revision: int | None = None) -> Report:
        """The report as the sweep now stands, or at this revision. Raises `NotFound`."""
        from cltheory_service.reports.content import Report  # Imports matplotlib, which is slow.

        with self._lock:
            building = self._building.setdefault(sweep_id, threading.Semaphore())
        with building:
            progress = progress_of(self._db, sweep_id)
            sweep = progress.sweep
            key = sweep_id, progress.revision if revision is None else revision
            with self._lock:
                report = self._recent.get(key)
            if key[1] != progress.revision:
                if report is None:
                    raise NotFound("the sweep has moved on from that report; load its page again")
            elif report is None or not report.describes(sweep, progress):
                report = Report(self._db, self._storage, sweep, progress)
                with self._lock:
                    self._recent[key] = report
            return report
