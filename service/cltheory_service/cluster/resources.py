"""What a Ray cluster has, and how many packs it can run at once."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

from pydantic import BaseModel

from cltheory_service.errors import Unavailable

_UNITS = 10_000  # Ray counts resources in ten-thousandths.


class Processors(BaseModel):
    cpu: float
    gpu: float


class Resources(Processors):
    """For one pack. Each of its workers has `cpu` and `gpu`."""

    workers: int = 1

    @property
    def each(self) -> Resources:
        return Resources(cpu=self.cpu, gpu=self.gpu)

    @property
    def device(self) -> str:
        return "cuda" if self.gpu else "cpu"


NodeState: TypeAlias = Literal["checking", "ready", "refused", "leaving"]

_DOING = {"checking": "being checked"}


class Node(Processors):
    """What one machine offers."""

    memory: float = math.inf
    """In bytes."""
    id: str = ""
    host: str = ""
    address: str = ""
    state: NodeState = "ready"
    refusal: str | None = None
    job: str | None = None
    """The id of the Slurm job that it is."""

    @classmethod
    def from_ray(cls, id: str, host: str, address: str, totals: Mapping[str, float]) -> Node:
        cpu, gpu, memory = totals.get("CPU", 0), totals.get("GPU", 0), totals.get("memory")
        return cls(id=id, host=host, address=address, cpu=cpu, gpu=gpu, memory=memory or math.inf)

    def judged(self, state: NodeState, refusal: str | None = None) -> Node:
        return self.model_copy(update={"state": state, "refusal": refusal})


class Cluster(ABC):
    @abstractmethod
    def listed(self) -> list[Node]:
        """The live nodes that offer CPUs. Raises `Unavailable` if the cluster is out of reach."""

    def ready(self) -> list[Node]:
        """Those that get trials."""
        return [node for node in self.listed() if node.state == "ready"]

    def nodes(self) -> list[Node]:
        """The same. Raises `Unavailable`, with the reason, if there is none."""
        if ready := self.ready():
            return ready
        reasons = [
            f"{n.host} is refused: {n.refusal}"
            if n.refusal
            else f"{n.host} is {_DOING.get(n.state, n.state)}"
            for n in self.listed()
        ]
        why = (
            "; ".join(reasons[:3]) or "start one with `cltheory node join`, or run `cltheory slurm`"
        )
        raise Unavailable(f"Ray has no node that can run trials: {why}")


def slots(nodes: Sequence[Processors], pack: Resources) -> int:
    """How many such packs fit at once. A fraction of a GPU cannot straddle two."""

    def fit(have: float, want: float) -> int:
        return round(have * _UNITS) // round(want * _UNITS)

    workers = sum(
        min(fit(node.cpu, pack.cpu), int(node.gpu) * fit(1, pack.gpu))
        if pack.gpu
        else fit(node.cpu, pack.cpu)
        for node in nodes
    )
    return workers // pack.workers


class Vacancies:
    """A cluster's resources, as packs take them."""

    def __init__(self, nodes: Sequence[Processors]) -> None:
        self._cpus = [round(node.cpu * _UNITS) for node in nodes]
        self._gpus = [[_UNITS] * int(node.gpu) for node in nodes]

    def take(self, pack: Resources) -> bool:
        """False, with nothing taken, unless all its workers fit."""
        before = [*self._cpus], [[*cards] for cards in self._gpus]
        if not (fits := all(self._place(pack) for _ in range(pack.workers))):
            self._cpus, self._gpus = before
        return fits

    def _place(self, pack: Resources) -> bool:
        """One worker. Nodes with GPUs are the last to be used."""
        cpu, gpu = round(pack.cpu * _UNITS), round(pack.gpu * _UNITS)
        for node in sorted(range(len(self._cpus)), key=lambda node: len(self._gpus[node])):
            cards = self._gpus[node]
            card = next((index for index, free in enumerate(cards) if free >= gpu), None)
            if self._cpus[node] >= cpu and (card is not None or not gpu):
                self._cpus[node] -= cpu
                if card is not None:
                    cards[card] -= gpu
                return True
        return False
