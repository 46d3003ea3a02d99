"""What a driver's searcher and recorder share."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from cltheory_service.store.database import Database
from cltheory_service.store.records import Sweep


@dataclass(frozen=True)
class DriverContext:
    """Holds no connection, because Tune pickles its searcher and callbacks."""

    sweep: Sweep
    database_url: str
    storage: str

    @property
    def db(self) -> Database:
        return connect(self.database_url)


@functools.cache
def connect(url: str) -> Database:
    return Database(url)
