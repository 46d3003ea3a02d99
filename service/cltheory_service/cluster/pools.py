"""Workers that Slurm could start. Each `cltheory slurm` offers one pool, and renews its offer."""

import math
import time
from collections.abc import Callable
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from cltheory_service.cluster.resources import Node

MOST_JOBS = 100
_SECONDS_UNTIL_WITHDRAWN = 60


class Pool(BaseModel):
    """Up to `most` equal jobs, each of which is one node."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    cpu: int = Field(ge=1, le=4096)
    gpu: int = Field(0, ge=0, le=64)
    memory_bytes: int | None = Field(None, ge=1, le=1 << 60)
    most: int = Field(ge=0, le=MOST_JOBS)
    """0 withdraws the offer."""
    jobs: list[Annotated[str, Field(max_length=32)]] = Field([], max_length=2 * MOST_JOBS)
    """The ids of those that Slurm has queued or started."""
    status: str = Field("", max_length=300)
    """Their state in words, for a sweep that waits for them."""

    def cluster_with(self, jobs: int, live: list[Node]) -> list[Node]:
        """The live nodes, with so many of its jobs in place of those that it has."""
        own = Node(cpu=self.cpu, gpu=self.gpu, memory=self.memory_bytes or math.inf)
        return [node for node in live if node.job not in self.jobs] + [own] * jobs


class Pools:
    """They are kept in memory only, since each offer is repeated every few seconds."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._offers = clock, dict[str, tuple[Pool, float]]()
        self.wanted: dict[str, int] = {}
        """For each, how many of its jobs the open sweeps could use."""

    def offer(self, name: str, pool: Pool) -> None:
        self._offers[name] = pool, self._clock() + _SECONDS_UNTIL_WITHDRAWN

    def current(self) -> dict[str, Pool]:
        now, offers = self._clock(), dict(self._offers)
        return {name: pool for name, (pool, until) in offers.items() if pool.most and now < until}

    def at_full_size(self, live: list[Node]) -> list[Node]:
        """The cluster, if Slurm started every job that may be asked of it."""
        for pool in self.current().values():
            live = pool.cluster_with(pool.most, live)
        return live
