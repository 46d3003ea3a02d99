"""Who gets the cluster's slots: users evenly, then each user's sweeps by priority, then evenly.

A user's share is the larger of their fractions of all CPUs and of all GPUs, as in dominant resource
fairness. Where there are too few slots to go round, sweeps take turns.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from cltheory_service.cluster import Resources, Vacancies, slots
from cltheory_service.store.grants import Demand, Grant
from cltheory_service.store.records import Sweep

FIRST_TURN_SECONDS, TURN_SECONDS = 60, 300


def allot(
    queue: Sequence[Demand], nodes: Sequence[Resources], most_active: int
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
            cpu_of[sweep.owner] += sweep.resources.cpu
            gpu_of[sweep.owner] += sweep.resources.gpu
        elif sweep.id not in given:
            ahead = [other.sweep for other in queue if other.sweep.id in given]
            reasons[sweep.id] = _reason(sweep, ahead, nodes, capped)
        if not placed or given[sweep.id] == demand.packs:
            wanting = [other for other in wanting if other is not demand]
    idle = {d.sweep.id: "it is copying finished trials" for d in queue if not d.packs}
    return {d.sweep.id: Grant(given[d.sweep.id], (idle | reasons).get(d.sweep.id)) for d in queue}


def _reason(sweep: Sweep, ahead: Sequence[Sweep], nodes: Sequence[Resources], capped: bool) -> str:
    if not slots(nodes, pack := sweep.resources):
        return f"no live node has the {pack.cpu:g} CPUs and {pack.gpu:g} GPUs that a pack needs"
    own = [other for other in ahead if other.owner == sweep.owner]
    if higher := [other.id for other in own if other.policy.priority > sweep.policy.priority]:
        return f"its owner's share goes to a higher priority first: {', '.join(higher)}"
    holders = ", ".join(f"{other.id} ({other.owner})" for other in ahead)
    cause = (
        f"at most {len(ahead)} sweeps run at once" if capped else "the slots that it fits are taken"
    )
    return f"{cause}, and it waits for its turn after {holders}"


class Turns:
    """The order in which sweeps get a first slot.

    New sweeps lead, the smallest first. Then come those in mid-turn, those that have waited
    longest, and last those whose turn is over. A turn starts when a worker does.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._began: dict[str, float] = {}
        self._left: dict[str, float] = {}
        self._holding: set[str] = set()

    def order(self, demands: Sequence[Demand]) -> list[Demand]:
        def rank(demand: Demand) -> tuple[int, float]:
            name = demand.sweep.id
            held = self._clock() - self._began[name] if name in self._began else 0
            if name not in self._left and held < FIRST_TURN_SECONDS:
                return 0, demand.steps
            if name not in self._holding:
                return 2, self._left[name]
            return 1 if held < TURN_SECONDS else 3, held

        return sorted(demands, key=rank)

    def note(self, grants: Mapping[str, Grant], is_working: Callable[[str], bool]) -> None:
        self._holding = {name for name, grant in grants.items() if grant.slots}
        for name in self._began.keys() - self._holding:
            del self._began[name]
            self._left[name] = self._clock()
        for name in filter(is_working, self._holding - self._began.keys()):
            self._began[name] = self._clock()
        self._left = {name: since for name, since in self._left.items() if name in grants}
