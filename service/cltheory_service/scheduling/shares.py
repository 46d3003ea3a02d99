"""Who gets the cluster's slots: users evenly, then each user's sweeps by priority, then evenly.

A user's share is the larger of their fractions of all CPUs and of all GPUs, as in dominant resource
fairness. Where there are too few slots to go round, they take turns.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from cltheory_service.cluster import Resources, Vacancies, slots
from cltheory_service.store.grants import Demand, Grant
from cltheory_service.store.records import Sweep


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
