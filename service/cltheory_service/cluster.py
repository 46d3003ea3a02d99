"""What a Ray cluster has, and how many packs it can run at once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

import httpx
from pydantic import BaseModel

from cltheory_service.errors import Unavailable

_UNITS = 10_000  # Ray counts resources in ten-thousandths.


class Resources(BaseModel):
    """For one pack."""

    cpu: float
    gpu: float


class Node(Resources):
    """What one machine offers."""

    memory: float = math.inf
    """In bytes."""

    @classmethod
    def from_ray(cls, totals: Mapping[str, float]) -> Node:
        memory = totals.get("memory", math.inf)
        return cls(cpu=totals.get("CPU", 0), gpu=totals.get("GPU", 0), memory=memory)


class Cluster(Protocol):
    def nodes(self) -> list[Node]:
        """The live nodes. Raises `Unavailable` if the cluster cannot be reached."""


def slots(nodes: Sequence[Resources], pack: Resources) -> int:
    """How many such packs fit at once. A fraction of a GPU cannot straddle two."""

    def fit(have: float, want: float) -> int:
        return round(have * _UNITS) // round(want * _UNITS)

    return sum(
        min(fit(node.cpu, pack.cpu), int(node.gpu) * fit(1, pack.gpu))
        if pack.gpu
        else fit(node.cpu, pack.cpu)
        for node in nodes
    )


class Vacancies:
    """A cluster's resources, as packs take them."""

    def __init__(self, nodes: Sequence[Resources]) -> None:
        self._cpus = [round(node.cpu * _UNITS) for node in nodes]
        self._gpus = [[_UNITS] * int(node.gpu) for node in nodes]

    def take(self, pack: Resources) -> bool:
        """False if it fits nowhere. Nodes with GPUs are the last to be used."""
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


class RayDashboard:
    """A cluster, seen through its dashboard's state API, so that the service need not join it."""

    def __init__(self, url: str, token: str) -> None:
        self._url, self._headers = url, {"Authorization": f"Bearer {token}"}

    def nodes(self) -> list[Node]:
        try:
            response = httpx.get(
                f"{self._url}/api/v0/nodes",
                params={"limit": 10_000},
                headers=self._headers,
                timeout=20,
                trust_env=False,
            )
            listed = response.raise_for_status().json()["data"]["result"]["result"]
        except httpx.HTTPError as error:
            raise Unavailable(f"Ray does not answer at {self._url} ({error})") from error
        totals = [node["resources_total"] for node in listed if node["state"] == "ALIVE"]
        if not totals:
            raise Unavailable(f"Ray at {self._url} has no live node")
        return [Node.from_ray(total) for total in totals]
