"""Recent reports, kept because their figures are slow to draw."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from cltheory_service.store import sweeps
from cltheory_service.store.database import Database
from cltheory_workers.storage import Storage

if TYPE_CHECKING:
    from cltheory_service.reports.content import Report

_KEPT = 4


class Reports:
    def __init__(self, db: Database, storage: Storage) -> None:
        self._db, self._storage = db, storage
        self._recent: dict[str, Report] = {}
        self._building = threading.Lock()

    def of(self, sweep_id: str, revision: int | None = None) -> Report:
        """The report as the sweep now stands, or at this revision if that is still kept."""
        from cltheory_service.reports.content import Report  # Imports matplotlib, which is slow.

        with self._building:
            sweep, progress = sweeps.get(self._db, sweep_id), sweeps.progress(self._db, sweep_id)
            report = self._recent.pop(sweep_id, None)
            if report is None or (
                report.progress.revision != revision
                and (report.sweep, report.progress.revision, report.progress.analyses)
                != (sweep, progress.revision, progress.analyses)
            ):
                report = Report(self._db, self._storage, sweep, progress)
            self._recent[sweep_id] = report
            if len(self._recent) > _KEPT:
                del self._recent[next(iter(self._recent))]
            return report
