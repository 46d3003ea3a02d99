"""Sends each ended sweep's report to MLflow, apart from the trials: drawing takes seconds."""

from __future__ import annotations

import functools
import logging
import math
import time
from collections import Counter
from typing import TYPE_CHECKING

from cltheory_service.mirror.worker import connect
from cltheory_service.records import Sweep
from cltheory_service.reports.html import report_file
from cltheory_service.runtime.periodic import Periodic
from cltheory_service.service import SweepService
from cltheory_service.store import outbox

if TYPE_CHECKING:
    from cltheory_service.mirror.runs import Runs

logger = logging.getLogger(__name__)

_SECONDS_AT_STOP, _MOST_TRIES = 20.0, 5


class ReportMirror(Periodic):
    def __init__(self, service: SweepService) -> None:
        super().__init__("the reports' mirror", seconds=0.5)
        self._service, self._deadline = service, math.inf
        self._failures = Counter[tuple[str, object]]()

    def news(self) -> object:
        return self._service.db.version()

    def tick(self) -> None:
        for sweep, run_id in outbox.reports_due(self._service.db):
            with self._service.db.between_backups() as free:
                late = time.monotonic() > self._deadline
                if late or not free or (run_id and not self._send(sweep, run_id)):
                    return
                outbox.report_delivered(self._service.db, sweep)

    def stop(self) -> None:
        """Deliver what fits into a few seconds. The rest waits for the next start."""
        self._deadline = time.monotonic() + _SECONDS_AT_STOP
        super().stop()
        self.attempt()

    def _send(self, sweep: Sweep, run_id: str) -> bool:
        """False if time ran out. One that keeps failing while MLflow is up is dropped."""
        try:
            for picture in self._service.state.reports.of(sweep.id).figures:
                if time.monotonic() > self._deadline:
                    return False
                picture.svg()
            self._runs.send_report(sweep, run_id, report_file(self._service, sweep.id))
        except Exception:
            self._runs.ping()  # Raises if the fault is not this report's.
            self._failures[sweep.id, sweep.ended_at] += 1
            if self._failures[sweep.id, sweep.ended_at] < _MOST_TRIES:
                raise
            logger.exception("MLflow gets no report of sweep %s", sweep.id)
        return True

    @functools.cached_property
    def _runs(self) -> Runs:
        return connect(self._service)
