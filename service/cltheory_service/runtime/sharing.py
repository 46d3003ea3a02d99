"""An answer that is slow to work out is shared by all who ask for it at about the same time."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache

Answer = TypeVar("Answer")
_LIFETIMES, _KEPT = 4, 8


class Shared(Generic[Answer]):
    """One serves for a few times as long as it took, so renewing it takes a fifth of a core."""

    def __init__(self) -> None:
        self._lock, self._turns = (
            threading.Lock(),
            WeakValueDictionary[Hashable, threading.Semaphore](),
        )
        self._latest = LRUCache[Hashable, tuple[Answer, float]](_KEPT)

    def get(
        self, key: Hashable, work: Callable[[], Answer], serves: Callable[[Answer], bool]
    ) -> Answer:
        """The latest answer if it is recent and `serves`, or else a new one."""
        with self._lock:
            turn = self._turns.setdefault(key, threading.Semaphore())
        with turn:
            with self._lock:
                latest = self._latest.get(key)
            if latest and time.monotonic() < latest[1] and serves(latest[0]):
                return latest[0]
            began, answer = time.monotonic(), work()
            with self._lock:
                self._latest[key] = answer, began + (1 + _LIFETIMES) * (time.monotonic() - began)
            return answer
