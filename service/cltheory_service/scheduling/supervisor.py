"""Keeps one Tune driver alive for each sweep that has slots, and none for any other."""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

from cltheory_service.errors import DiskFull, NotFound, Unavailable
from cltheory_service.records import Lease
from cltheory_service.runtime.periodic import Periodic
from cltheory_service.runtime.places import Places
from cltheory_service.runtime.processes.child import Child
from cltheory_service.runtime.processes.environment import s3_credentials, starting_with
from cltheory_service.scheduling.cleanup import tidy
from cltheory_service.settings import Settings
from cltheory_service.store import grants, lifecycle, sweeps
from cltheory_service.store.progress import progress_of
from cltheory_workers.storage import StorageError

logger = logging.getLogger(__name__)

_MAX_CRASHES = 3
_SECONDS_TO_WIND_UP = 10


class Supervisor(Periodic):
    """Two `Tuner.fit` calls in one process corrupt each other, so each sweep has its own."""

    def __init__(self, state: Places, launch: Callable[[Lease], Child]) -> None:
        super().__init__("the supervisor", seconds=0.25, bell=state.slots_changed)
        self._state, self._db, self._launch = state, state.db, launch
        self._drivers: dict[str, Child] = {}
        self._needed_at: dict[str, float] = {}
        self._crashes = Counter[tuple[str, int, float]]()
        self._recovered = False

    def news(self) -> object:
        return (
            self._db.version() if all(driver.alive for driver in self._drivers.values()) else None
        )

    def tick(self) -> None:
        try:
            self._supervise()
        except Unavailable:  # Drivers die when SQL or Ray goes away, through no fault of a sweep.
            self._crashes.clear()
            raise

    def _supervise(self) -> None:
        if not self._recovered:  # What was running when the service last stopped has no driver.
            for sweep in sweeps.open_sweeps(self._db, paused=True):
                lifecycle.take_over(self._db, sweep.id)
            self._recovered = True
        for sweep_id in [name for name, driver in self._drivers.items() if not driver.alive]:
            self._bury(sweep_id)
        for sweep in (sweep for sweep in sweeps.open_sweeps(self._db) if sweep.slots):
            self._needed_at[sweep.id] = time.monotonic()
            if sweep.id not in self._drivers and not self._state.is_full():
                self._drivers[sweep.id] = self._launch(lifecycle.take_over(self._db, sweep.id))
                logger.info("driver started", extra={"sweep_id": sweep.id})
        for sweep_id, driver in self._drivers.items():
            late = time.monotonic() > self._needed_at[sweep_id] + _SECONDS_TO_WIND_UP
            if late and not grants.is_working(self._db, sweep_id):
                driver.ask_to_stop()

    def stop(self) -> None:
        """Stop the drivers. Their trials go on from their checkpoints at the next start."""
        super().stop()
        for driver in self._drivers.values():
            driver.ask_to_stop()
        for sweep_id, driver in self._drivers.items():
            driver.stop()
            with contextlib.suppress(NotFound, DiskFull, Unavailable):
                lifecycle.take_over(self._db, sweep_id)

    def _bury(self, sweep_id: str) -> None:
        """If this raises, the driver stays on the books, and the next round tries again."""
        driver = self._drivers[sweep_id]
        crashed = driver.failed
        with contextlib.suppress(NotFound):  # The sweep has been deleted.
            lifecycle.take_over(self._db, sweep_id)
            if crashed and not self._state.is_full():
                self._crashed(sweep_id, driver.last_words())
        driver.stop()
        del self._drivers[sweep_id], self._needed_at[sweep_id]
        with contextlib.suppress(StorageError):
            tidy(self._db, self._state.storage, sweep_id)

    def _crashed(self, sweep_id: str, words: str) -> None:
        """Give up on a sweep whose driver keeps dying with nothing gained in between."""
        logger.error("driver died", extra={"sweep_id": sweep_id, "error": words})
        progress = progress_of(self._db, sweep_id)
        stage = sweep_id, progress.left, progress.share_done
        self._crashes[stage] += 1
        if self._crashes[stage] >= _MAX_CRASHES:
            del self._crashes[stage]
            error = f"the Tune driver died {_MAX_CRASHES} times in a row. Its log ends:\n{words}"
            lifecycle.fail_remaining(self._db, sweep_id, error)


class DriverHost(Protocol):
    def launch(self, *arguments: str, env: Mapping[str, str], log: Path) -> Child:
        """A module that can join Ray as a driver. Raises `Unavailable` while Ray is down."""


def launch_driver(state: Places, settings: Settings, ray: DriverHost, lease: Lease) -> Child:
    """The driver alone gets the database's credentials, and Ray passes on none of its variables."""
    env = {
        "CLTHEORY_DRIVER_DATABASE": state.db.url,
        "CLTHEORY_DRIVER_STORAGE": state.storage.uri,
        "CLTHEORY_DRIVER_LOG": str(state.home.service_log),
        "CLTHEORY_CHECKPOINT_SECONDS": str(settings.checkpoint_seconds),
    }
    if state.db.is_server:  # libpq also reads files in the user's own HOME.
        env |= starting_with("PG") | {"HOME": str(Path.home())}
    if not state.storage.folder:
        env |= s3_credentials()
    return ray.launch(
        "cltheory_service.scheduling.driver",
        *(lease.sweep_id, str(lease.epoch)),
        env=env,
        log=state.home.driver_log(lease.sweep_id),
    )
