"""Recent reports, kept because they are slow to work out and to draw."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from cachetools import LRUCache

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
        self._recent: LRUCache[str, Report] = LRUCache(8)
        self._lock, self._shared = threading.Lock(), Shared["Report"]()

    def of(self, sweep_id: str, *, exact: bool = True) -> Report:
        """The report as the sweep now stands. Raises `NotFound`.

        Unless it is `exact`, running trials may have taken more steps since. That of a large
        sweep which is still running may be a little older in any case.
        """
        sweep = sweeps.get(self._db, sweep_id)
        return self._shared.get(
            sweep_id,
            lambda: self._current(sweep_id, exact),
            lambda old: sweep.ended_at is None and old.progress.may_stand_for(sweep),
        )

    def soonest(self, sweep_id: str) -> Report:
        """The report if it is at hand, or else a brief one."""
        return self._current(sweep_id, exact=False, brief=True)

    def _current(self, sweep_id: str, exact: bool, brief: bool = False) -> Report:
        from cltheory_service.reports.content import Report  # Imports the claims, which is slow.

        progress = progress_of(self._db, sweep_id)
        with self._lock:
            report = self._recent.get(sweep_id)
        if report is None or not report.describes(progress, exact=exact):
            report = Report(self._db, self._storage, progress.sweep, progress, brief)
            if not brief:
                with self._lock:
                    self._recent[sweep_id] = report
        return report
