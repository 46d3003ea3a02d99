"""Who goes first where slots are too few to go round: users take turns, and so do their sweeps."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from cltheory_service.store.grants import Demand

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
