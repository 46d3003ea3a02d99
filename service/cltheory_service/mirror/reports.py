"""Sends each ended sweep's report to MLflow, apart from the trials: drawing takes seconds."""

from __future__ import annotations

import functools
import logging
import math
import time
from collections import Counter
from typing import TYPE_CHECKING

from cltheory_service.lab import Lab
from cltheory_service.mirror.worker import connect
from cltheory_service.reports.html import report_file
from cltheory_service.runtime.periodic import Periodic
from cltheory_service.store import outbox
from cltheory_service.store.records import Sweep

if TYPE_CHECKING:
    from cltheory_service.mirror.runs import Runs

logger = logging.getLogger(__name__)

_SECONDS_AT_STOP, _MOST_TRIES = 20.0, 5


class ReportMirror(Periodic):
    def __init__(self, lab: Lab) -> None:
        super().__init__("the reports' mirror", seconds=0.5)
        self._lab, self._deadline = lab, math.inf
        self._failures = Counter[tuple[str, object]]()

    def tick(self) -> None:
        for sweep, run_id in outbox.reports_due(self._lab.db):
            if time.monotonic() > self._deadline or (run_id and not self._send(sweep, run_id)):
                return
            outbox.report_delivered(self._lab.db, sweep)

    def stop(self) -> None:
        """Deliver what fits into a few seconds. The rest waits for the next start."""
        self._deadline = time.monotonic() + _SECONDS_AT_STOP
        super().stop()
        self.attempt()

    def _send(self, sweep: Sweep, run_id: str) -> bool:
        """False if time ran out. One that keeps failing while MLflow is up is dropped."""
        try:
            for picture in self._lab.archive.reports.of(sweep.id).pictures.values():
                if time.monotonic() > self._deadline:
                    return False
                picture.draw("svg")
            self._runs.send_report(sweep, run_id, report_file(self._lab, sweep.id))
        except Exception:
            self._runs.ping()  # Raises if the fault is not this report's.
            self._failures[sweep.id, sweep.ended_at] += 1
            if self._failures[sweep.id, sweep.ended_at] < _MOST_TRIES:
                raise
            logger.exception("MLflow gets no report of sweep %s", sweep.id)
        return True

    @functools.cached_property
    def _runs(self) -> Runs:
        return connect(self._lab)
