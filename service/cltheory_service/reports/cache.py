"""Recent reports, kept because their figures are slow to draw."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from cachetools import LRUCache

from cltheory_service.errors import NotFound
from cltheory_service.runtime.sharing import Shared
from cltheory_service.store import sweeps
from cltheory_service.store.database import Database
from cltheory_service.store.progress import progress_of
from cltheory_workers.storage import Storage

if TYPE_CHECKING:
    from cltheory_service.reports.content import Report


class Reports:
    def __init__(self, db: Database, storage: Storage) -> None:
        self._db, self._storage = db, storage
        self._recent: LRUCache[tuple[str, int], Report] = LRUCache(8)
        self._lock, self._shared = threading.Lock(), Shared["Report"]()

    def of(self, sweep_id: str, revision: int | None = None) -> Report:
        """The report at this revision, or as the sweep now stands. Raises `NotFound`.

        That of a large sweep which is still running may be a little older.
        """
        sweep = sweeps.get(self._db, sweep_id)
        if revision is not None and (report := self._kept(sweep_id, revision)):
            return report
        report = self._shared.get(
            sweep_id,
            lambda: self._current(sweep_id),
            lambda old: sweep.ended_at is None and old.progress.may_stand_for(sweep),
        )
        if revision not in (None, report.progress.revision):
            raise NotFound("the sweep has moved on from that report; load its page again")
        return report

    def _kept(self, sweep_id: str, revision: int) -> Report | None:
        with self._lock:
            return self._recent.get((sweep_id, revision))

    def _current(self, sweep_id: str) -> Report:
        from cltheory_service.reports.content import Report  # Imports matplotlib, which is slow.

        progress = progress_of(self._db, sweep_id)
        report = self._kept(sweep_id, progress.revision)
        if report is None or not report.describes(progress.sweep, progress):
            report = Report(self._db, self._storage, progress.sweep, progress)
            with self._lock:
                self._recent[sweep_id, progress.revision] = report
        return report
