"""Who gets the cluster's slots: users evenly, then each user's sweeps by priority, then evenly.

A user's share is the larger of their fractions of all CPUs and of all GPUs, as in dominant resource
fairness. Where there are too few slots to go round, users take turns, and so do their sweeps.
Each open sweep's number of slots, or its reason for waiting, is kept up to date in SQL.
"""

import bisect
import functools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from cltheory_service.cluster.pools import Pool
from cltheory_service.cluster.resources import Node, Processors, Vacancies, slots
from cltheory_service.errors import Unavailable
from cltheory_service.records import Sweep
from cltheory_service.runtime import disk
from cltheory_service.runtime.periodic import Periodic
from cltheory_service.service import SweepService
from cltheory_service.store import grants, sweeps
from cltheory_service.store.grants import Demand, Grant
from cltheory_workers.storage import StorageError

_SECONDS_BETWEEN_CENSUSES, _FAULTS_BORNE = 5, 2


class FairShare(Periodic):
    def __init__(
        self, service: SweepService, most_active: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__("fair sharing", seconds=0.5, bell=service.state.work_added)
        self._service, self._db, self._most_active = service, service.db, most_active
        self._clock, self._turns = clock, Turns(clock())
        self._nodes: list[Node] = []
        self._counted, self._faults_in_a_row = -math.inf, 0

    def news(self) -> object:
        return self._db.version()

    def tick(self) -> None:
        waiting = sweeps.open_sweeps(self._db)
        working = [s.id for s in waiting if s.slots and grants.is_working(self._db, s.id)]
        demands = [grants.demand(self._db, sweep) for sweep in waiting]
        queue = self._turns.order(demands, working, self._clock())
        pools, needed = self._service.pools.current(), {}
        if obstacle := self._obstacle(bool(pools)) if waiting else None:
            wanted = {sweep.id: Grant(0, obstacle) for sweep in waiting}
        else:
            wanted = allot(queue, self._nodes, self._most_active)
            for name, pool in pools.items():
                needed[name] = self._draw_on(pool, queue, wanted)
        self._service.pools.wanted = needed
        if changes := {
            s.id: wanted[s.id] for s in waiting if wanted[s.id] != Grant(s.slots, s.waiting)
        }:
            grants.give(self._db, changes)
            self._service.state.slots_changed.set()

    def _draw_on(self, pool: Pool, queue: Sequence[Demand], given: dict[str, Grant]) -> int:
        """The fewest of its jobs that run as many packs as all would. Sweeps that wait are told."""

        @functools.cache
        def allotted(jobs: int) -> dict[str, Grant]:
            return allot(queue, pool.cluster_with(jobs, self._nodes), self._most_active)

        def packs(jobs: int) -> int:
            return sum(grant.slots for grant in allotted(jobs).values())

        fullest, all_nodes = allotted(pool.most), pool.cluster_with(pool.most, self._nodes)
        for sweep in (d.sweep for d in queue if d.packs and not given[d.sweep.id].slots):
            fits_now = slots(self._nodes, sweep.resources)
            if fullest[sweep.id].slots or (slots(all_nodes, sweep.resources) and not fits_now):
                given[sweep.id] = Grant(0, f"it waits for Slurm: {pool.status}")
        return bisect.bisect_left(range(pool.most), packs(pool.most), key=packs)

    def _obstacle(self, may_grow: bool) -> str | None:
        """Ray or the storage being slow to answer is no reason to stop what is running."""
        if self._service.state.is_full():
            return disk.FULL
        is_known = self._nodes or (may_grow and not self._faults_in_a_row)
        if not is_known or self._clock() >= self._counted + _SECONDS_BETWEEN_CENSUSES:
            try:
                self._service.state.storage.check()
                cluster = self._service.cluster
                self._nodes = cluster.ready() if may_grow else cluster.nodes()
                self._faults_in_a_row = 0
            except (Unavailable, StorageError) as error:
                self._faults_in_a_row += 1
                if not self._nodes or self._faults_in_a_row > _FAULTS_BORNE:
                    self._nodes = []
                    return str(error)
            self._counted = self._clock()
        return None


def allot(
    queue: Sequence[Demand], nodes: Sequence[Processors], most_active: int
) -> dict[str, Grant]:
    """One slot at a time, to whoever has least. The order of `queue` breaks ties."""
    cpus, gpus = sum(node.cpu for node in nodes), sum(node.gpu for node in nodes)
    vacancies, given = Vacancies(nodes), Counter[str]()
    cpu_of, gpu_of = defaultdict[str, float](float), defaultdict[str, float](float)
    wanting, reasons = [demand for demand in queue if demand.packs], {}

    def share(sweep: Sweep) -> float:
        return round(max(cpu_of[sweep.owner] / (cpus or 1), gpu_of[sweep.owner] / (gpus or 1)), 9)

    while wanting:
        best_of_user: dict[str, Demand] = {}
        for demand in sorted(wanting, key=lambda d: (-d.sweep.policy.priority, given[d.sweep.id])):
            best_of_user.setdefault(demand.sweep.owner, demand)
        fronts = {demand.sweep.id for demand in best_of_user.values()}
        demand = min((d for d in wanting if d.sweep.id in fronts), key=lambda d: share(d.sweep))
        sweep = demand.sweep
        capped = sweep.id not in given and len(given) >= most_active
        if placed := not capped and vacancies.take(sweep.resources):
            given[sweep.id] += 1
            cpu_of[sweep.owner] += sweep.resources.workers * sweep.resources.cpu
            gpu_of[sweep.owner] += sweep.resources.workers * sweep.resources.gpu
        elif sweep.id not in given:
            ahead = [other.sweep for other in queue if other.sweep.id in given]
            reasons[sweep.id] = _reason(sweep, ahead, nodes, capped)
        if not placed or given[sweep.id] == demand.packs:
            wanting = [other for other in wanting if other is not demand]
    idle = {d.sweep.id: "it is copying finished trials" for d in queue if not d.packs}
    return {d.sweep.id: Grant(given[d.sweep.id], (idle | reasons).get(d.sweep.id)) for d in queue}


def _reason(sweep: Sweep, ahead: Sequence[Sweep], nodes: Sequence[Processors], capped: bool) -> str:
    if not slots(nodes, pack := sweep.resources):
        each = f"{pack.cpu:g} CPUs and {pack.gpu:g} GPUs"
        if pack.workers > 1:
            return f"the live nodes have no room for {pack.workers} workers with {each} each"
        return f"no live node has the {each} that a pack needs"
    own = [other for other in ahead if other.owner == sweep.owner]
    if higher := [other.id for other in own if other.policy.priority > sweep.policy.priority]:
        return f"its owner's share goes to a higher priority first: {', '.join(higher)}"
    holders = ", ".join(f"{other.id} ({other.owner})" for other in ahead)
    cause = (
        f"at most {len(ahead)} sweeps run at once" if capped else "the slots that it fits are taken"
    )
    return f"{cause}, and it waits for its turn after {holders}"


FIRST_TURN_SECONDS, TURN_SECONDS = 60, 300


@dataclass
class _Place:
    joined: float | None = None
    """When it last went to the back of the queue. None in its first turn."""
    used: float = 0


class _Queue:
    """A place is kept until its turn is used up, so even a pack that needs everything gets one."""

    def __init__(self) -> None:
        self._places: dict[str, _Place] = {}

    def rank(self, name: str, steps: int) -> tuple[bool, float]:
        """Newcomers lead, the one with the fewest steps first."""
        joined = self._places.get(name, _Place()).joined
        return (False, steps) if joined is None else (True, joined)

    def charge(
        self, present: Collection[str], working: Collection[str], now: float, seconds: float
    ) -> None:
        self._places = {name: self._places.get(name, _Place()) for name in present}
        for name in working:
            place = self._places[name]
            place.used += seconds
            if place.used >= (FIRST_TURN_SECONDS if place.joined is None else TURN_SECONDS):
                self._places[name] = _Place(joined=now)


class Turns:
    def __init__(self, now: float) -> None:
        self._users, self._sweeps, self._then = _Queue(), _Queue(), now

    def order(
        self, demands: Sequence[Demand], working: Collection[str], now: float
    ) -> list[Demand]:
        """`working` are the sweeps that have run since the last call. Only that uses up a turn."""
        seconds, self._then = now - self._then, now
        owners = {demand.sweep.id: demand.sweep.owner for demand in demands}
        self._sweeps.charge(owners.keys(), working, now, seconds)
        self._users.charge(set(owners.values()), {owners[name] for name in working}, now, seconds)
        least = {d.sweep.owner: d.steps for d in sorted(demands, key=lambda d: -d.steps)}

        def rank(demand: Demand) -> tuple[tuple[bool, float], ...]:
            user = demand.sweep.owner
            return self._users.rank(user, least[user]), self._sweeps.rank(
                demand.sweep.id, demand.steps
            )

        return sorted(demands, key=rank)
