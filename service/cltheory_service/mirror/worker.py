"""Carries changes from SQL to MLflow. If MLflow is down, they wait in SQL."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from cltheory_service.errors import NotFound, Unavailable
from cltheory_service.mirror.offline import OFFLINE_MLFLOW
from cltheory_service.runtime.periodic import Periodic
from cltheory_service.scheduling.cleanup import tidy
from cltheory_service.service import SweepService
from cltheory_service.store import outbox, sweeps
from cltheory_service.store.outbox import Delivery

if TYPE_CHECKING:
    from cltheory_service.mirror.runs import Runs

logger = logging.getLogger(__name__)

_CLIENT_SETTINGS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # We retry, from SQL. Its own take four minutes.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
_BATCH, _AT_ONCE, _SECONDS_OF_TRUST = 32, 3, 60
_LIVE_UPDATES_A_SECOND, _MOST_PATIENCE = 2, 30.0
_SECONDS_AT_STOP = 10.0


class Mirror(Periodic):
    def __init__(
        self, service: SweepService, *, sole: bool = False, folder: Path | None = None
    ) -> None:
        """`sole` says that no other service uses this MLflow. The embedded one has a `folder`."""
        super().__init__("the MLflow mirror", seconds=0.5)
        self._has_old_deletions, self._folder = sole, folder
        self._service, self._db = service, service.db
        self._deadline, self._trusted_until = math.inf, -math.inf
        self._is_holding_back = False

    def news(self) -> object:
        return None if self._is_holding_back else self._db.version()

    def tick(self) -> None:
        with self._db.between_backups() as free:
            if free:
                self._catch_up()

    def _catch_up(self) -> None:
        """After a start, a failure or a quiet minute, MLflow may be another server."""
        until, self._trusted_until = self._trusted_until, -math.inf
        if time.monotonic() > until:
            until = time.monotonic() + _SECONDS_OF_TRUST
            for sweep_id in self._runs.strangers():
                logger.warning("MLflow lacks it, and gets it again", extra={"sweep_id": sweep_id})
                outbox.start_over(self._db, sweep_id)
        self._carry()
        self._trusted_until = until

    def _carry(self) -> None:
        if self._has_old_deletions:
            self._runs.empty_the_bin()
            self._has_old_deletions = False
        for deletion in outbox.deletions_due(self._db):
            sweeps.purge(self._db, deletion.sweep_id)
            if not tidy(self._db, self._service.state.storage, deletion.sweep_id):
                return
            self._runs.delete(deletion)
            outbox.deletion_delivered(self._db, deletion)
        for sweep in sweeps.open_sweeps(self._db):
            self._runs.experiment(sweep)
        self._deliver()

    def stop(self) -> None:
        """Deliver what fits into a few seconds. The rest waits for the next start."""
        self._deadline = time.monotonic() + _SECONDS_AT_STOP
        super().stop()
        with contextlib.suppress(Unavailable):
            while outbox.backlog(self._db) and time.monotonic() < self._deadline and self.attempt():
                time.sleep(0.05)

    def _deliver(self) -> None:
        """One pass. A trial that cannot be mirrored holds up no other."""
        after, refusals = 0, list[Exception]()
        while time.monotonic() < self._deadline and (
            batch := outbox.due(self._db, after=after, limit=_BATCH, patience=self._patience())
        ):
            with ThreadPoolExecutor(_AT_ONCE) as pool:
                refusals += filter(None, pool.map(self._send, batch))
            after = batch[-1].trial.number
        if refusals:
            raise refusals[-1]

    def _send(self, delivery: Delivery) -> Exception | None:
        """Gives the error if MLflow refuses this one trial, and raises if the fault is wider."""
        if time.monotonic() > self._deadline:
            return None
        try:
            receipt = self._runs.send(sweeps.get(self._db, delivery.trial.sweep_id), delivery)
        except NotFound:  # Its sweep has just been deleted.
            return None
        except Exception as error:
            self._runs.ping()
            return error
        outbox.delivered(self._db, delivery, receipt)
        return None

    def _patience(self) -> float:
        """The more curves are moving, the more points each update carries.

        A trial in a large pack often ends within it, and then costs MLflow a single delivery.
        """
        running = 0 if self.stopping else outbox.backlog(self._db, running=True)
        self._is_holding_back = running > 0
        return min(running / _LIVE_UPDATES_A_SECOND, _MOST_PATIENCE)

    @functools.cached_property
    def _runs(self) -> Runs:
        return connect(self._service, self._folder)


def connect(service: SweepService, folder: Path | None = None) -> Runs:
    os.environ.update(OFFLINE_MLFLOW | _CLIENT_SETTINGS)
    from cltheory_service.mirror.runs import Runs  # MLflow reads some settings on import.

    return Runs(service.db, service.state.storage, service.tracking_url, folder)
