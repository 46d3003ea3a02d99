"""A background task that runs again and again, whatever goes wrong in one round."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from cltheory_service.errors import ServiceError
from cltheory_workers.storage import StorageError

logger = logging.getLogger(__name__)

_LONGEST_PAUSE, _LONGEST_QUIET = 15.0, 3.0


class Periodic(ABC):
    def __init__(self, name: str, seconds: float, bell: threading.Event | None = None) -> None:
        """Setting `bell` cuts the pause between two rounds short."""
        self._seconds, self.bell = seconds, bell or threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._loop, name=name, daemon=True)
        self.last_error: str | None = None

    @abstractmethod
    def tick(self) -> None:
        """One round. If it raises, the next comes after a pause that grows."""

    def news(self) -> object:
        """Something cheap to read that changes with all that a round acts on, apart from the time.

        While it stays the same, rounds are a few seconds apart. They would take a core from
        training, whose other threads then wait. With None, no round is left out.
        """
        return None

    @property
    def stopping(self) -> bool:
        return self._stopping.is_set()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self.bell.set()
        if self._thread.is_alive():
            self._thread.join()

    def attempt(self) -> bool:
        """One round, and whether it went well. Only the first of a run of failures is logged."""
        try:
            self.tick()
        except Exception as error:
            if self.last_error is None:
                explained = isinstance(error, ServiceError | StorageError)
                logger.error(
                    "%s failed, and will try again",
                    self._thread.name,
                    exc_info=not explained,
                    extra={"error": error},
                )
            self.last_error = str(error) or type(error).__name__
            return False
        self.last_error = None
        return True

    def _loop(self) -> None:
        pause, known, quiet_until = 0.0, None, 0.0
        while not self.stopping:
            news = self.news()
            if news is None or news != known or self.last_error or time.monotonic() > quiet_until:
                known, quiet_until = news, time.monotonic() + _LONGEST_QUIET
                longer = min(2 * max(pause, self._seconds), _LONGEST_PAUSE)
                pause = self._seconds if self.attempt() else longer
            self.bell.wait(pause)
            self.bell.clear()


class Keeper(Periodic):
    """Starts a server again whenever it has died."""

    def __init__(self, server: str, revive: Callable[[], None]) -> None:
        super().__init__(f"restarting {server}", seconds=2)
        self._revive = revive

    def tick(self) -> None:
        self._revive()
