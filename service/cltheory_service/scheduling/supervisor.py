"""Keeps one Tune driver alive for each active sweep, and none for any other."""

from __future__ import annotations

import logging
from collections.abc import Callable
from datetime import timedelta

from cltheory_service.periodic import Periodic
from cltheory_service.processes.child import Child
from cltheory_service.store import lifecycle, sweeps
from cltheory_service.store.database import Database
from cltheory_service.store.records import Sweep
from cltheory_service.store.tables import now

logger = logging.getLogger(__name__)

MAX_ACTIVE_SWEEPS = 4
_MAX_CRASHES = 3
_TIME_TO_WIND_UP = timedelta(seconds=20)


class Supervisor(Periodic):
    """Two `Tuner.fit` calls in one process corrupt each other, so each sweep has its own."""

    def __init__(self, db: Database, launch: Callable[[Sweep], Child]) -> None:
        super().__init__("the supervisor", seconds=0.25)
        self._db, self._launch = db, launch
        self._drivers: dict[str, Child] = {}
        self._rounds: dict[str, int] = {}
        self._crashes: dict[str, list[tuple[int, int]]] = {}

    def tick(self) -> None:
        # Read in this order: a driver that ends between the two lines has not crashed.
        ended = {sweep_id for sweep_id, driver in self._drivers.items() if not driver.alive}
        # A sweep keeps its place, even against an older one that is reopened.
        queue = sorted(sweeps.open_sweeps(self._db), key=lambda s: s.id not in self._drivers)
        active = {sweep.id: sweep for sweep in queue[:MAX_ACTIVE_SWEEPS]}
        for sweep_id, driver in list(self._drivers.items()):
            # A driver serves one round. If the sweep is reopened, another takes over.
            needed = sweep_id in active and active[sweep_id].round == self._rounds[sweep_id]
            if sweep_id in ended:
                del self._drivers[sweep_id], self._rounds[sweep_id]
                driver.stop()
                if needed:
                    self._crashed(active.pop(sweep_id), driver)
            elif not needed and self._overstayed(sweep_id):
                driver.ask_to_stop()
        for sweep in active.values():
            if sweep.id not in self._drivers:
                lifecycle.requeue(self._db, sweep.id)
                self._drivers[sweep.id] = self._launch(sweep)
                self._rounds[sweep.id] = sweep.round

    def stop(self) -> None:
        """Stop the drivers. Their running trials start over when the service next starts."""
        super().stop()
        for driver in self._drivers.values():
            driver.ask_to_stop()
        for sweep_id, driver in self._drivers.items():
            driver.stop()
            lifecycle.requeue(self._db, sweep_id)

    def _overstayed(self, sweep_id: str) -> bool:
        """A finished sweep's driver gets a moment to end by itself. Any other must stop now."""
        sweep = sweeps.get(self._db, sweep_id)
        if sweep.state != "finished" or sweep.ended_at is None:
            return True
        return now() - sweep.ended_at > _TIME_TO_WIND_UP

    def _crashed(self, sweep: Sweep, driver: Child) -> None:
        """Give up on a sweep whose driver keeps dying with no trial ending in between."""
        words = driver.last_words()
        logger.error("The driver of sweep %s ended early:\n%s", sweep.id, words)
        stage = sweep.round, sweeps.progress(self._db, sweep.id).left
        history = self._crashes.setdefault(sweep.id, [])
        history.append(stage)
        if history.count(stage) >= _MAX_CRASHES:
            error = f"the Tune driver died {_MAX_CRASHES} times in a row. Its log ends:\n{words}"
            lifecycle.fail_remaining(self._db, sweep.id, error)
