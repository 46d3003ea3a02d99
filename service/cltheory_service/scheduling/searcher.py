"""Feeds Tune with a sweep's queued packs, from SQL."""

from __future__ import annotations

import time
from typing import Any

import ray
from ray.tune.search import Searcher

from cltheory_service.cluster import Resources, slots
from cltheory_service.scheduling.context import DriverContext
from cltheory_service.scheduling.jobs import next_job
from cltheory_service.scheduling.supervisor import MAX_ACTIVE_SWEEPS
from cltheory_service.store import sweeps

_SECONDS_BETWEEN_SHARES = 1.0


class QueuedPacks(Searcher):
    """Offers no more packs at once than the sweep's share of the slots.

    Reused actors keep their resources, so without that limit the first sweep would starve the rest.
    """

    def __init__(self, context: DriverContext) -> None:
        super().__init__()
        self._context = context
        self._last_pack = -1
        self._in_flight: set[str] = set()
        self._share, self._share_expires = 1, 0.0

    def suggest(self, trial_id: str) -> Any:
        if len(self._in_flight) >= self._current_share():
            return None
        context = self._context
        job = next_job(context.db, context.sweep, context.storage, after=self._last_pack)
        if job is None:
            return Searcher.FINISHED
        self._last_pack = job.number
        self._in_flight.add(trial_id)
        return {"job": job.model_dump_json()}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._in_flight.discard(trial_id)

    def _current_share(self) -> int:
        if time.monotonic() >= self._share_expires:
            nodes = [Resources.from_ray(node["Resources"]) for node in ray.nodes() if node["Alive"]]
            active = min(max(1, len(sweeps.open_sweeps(self._context.db))), MAX_ACTIVE_SWEEPS)
            self._share = max(1, slots(nodes, self._context.sweep.resources) // active)
            self._share_expires = time.monotonic() + _SECONDS_BETWEEN_SHARES
        return self._share
