"""Keeps each open sweep's number of slots, or its reason for waiting, up to date in SQL."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from cltheory_service import disk
from cltheory_service.cluster import Node
from cltheory_service.errors import Unavailable
from cltheory_service.lab import Lab
from cltheory_service.periodic import Periodic
from cltheory_service.scheduling.shares import allot
from cltheory_service.scheduling.turns import Turns
from cltheory_service.store import grants, sweeps
from cltheory_service.store.grants import Grant
from cltheory_workers.storage import StorageError

_SECONDS_BETWEEN_CENSUSES, _FAULTS_BORNE = 5, 2


class Allotter(Periodic):
    def __init__(
        self, lab: Lab, most_active: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__("the allotter", seconds=0.5)
        self._lab, self._db, self._most_active = lab, lab.db, most_active
        self._clock, self._turns = clock, Turns(clock())
        self._nodes: list[Node] = []
        self._counted, self._faults_in_a_row = -math.inf, 0

    def tick(self) -> None:
        waiting = sweeps.open_sweeps(self._db)
        working = [s.id for s in waiting if s.slots and grants.is_working(self._db, s.id)]
        demands = [grants.demand(self._db, sweep) for sweep in waiting]
        queue = self._turns.order(demands, working, self._clock())
        if obstacle := self._obstacle() if waiting else None:
            wanted = {sweep.id: Grant(0, obstacle) for sweep in waiting}
        else:
            wanted = allot(queue, self._nodes, self._most_active)
        if changes := {
            s.id: wanted[s.id] for s in waiting if wanted[s.id] != Grant(s.slots, s.waiting)
        }:
            grants.give(self._db, changes)

    def _obstacle(self) -> str | None:
        """Ray or the storage being slow to answer is no reason to stop what is running."""
        if self._lab.archive.is_full():
            return disk.FULL
        if not self._nodes or self._clock() >= self._counted + _SECONDS_BETWEEN_CENSUSES:
            try:
                self._lab.archive.storage.check()
                self._nodes, self._faults_in_a_row = self._lab.cluster.nodes(), 0
            except (Unavailable, StorageError) as error:
                self._faults_in_a_row += 1
                if not self._nodes or self._faults_in_a_row > _FAULTS_BORNE:
                    self._nodes = []
                    return str(error)
            self._counted = self._clock()
        return None
