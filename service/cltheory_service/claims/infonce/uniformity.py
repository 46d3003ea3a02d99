from collections.abc import Sequence

from pydantic import Field

from cltheory_core.part import register
from cltheory_core.theory.infonce import uniform_potential
from cltheory_service.claims.base import Tolerance
from cltheory_service.claims.checks import Check, against, level_check
from cltheory_service.claims.infonce._limit import LimitClaim
from cltheory_service.results.outcome import Outcome


@register
class Uniformity(LimitClaim):
    """At the optimum, and as d grows, u spreads evenly over the sphere."""

    name = "uniformity"
    metrics = ("uniformity_gap",)

    tolerance: Tolerance = 0.05
    """The largest uniformity_gap that counts as uniform, in nats."""
    subspace: float = Field(0.25, gt=0, lt=1)
    """The gap must also not exceed that of a uniform distribution on a subspace with this fraction
    of the d dimensions. At a large d or a high temperature, even a collapsed embedding has a small
    gap."""

    def checks_at(self, d: int, cell: Sequence[Outcome]) -> list[Check]:
        trial = cell[0].trial
        fallback = trial.analysers["alignment"]["fallback_temperature"]
        temperature = trial.parameters.get("temperature", fallback)
        confined, whole = (
            uniform_potential(max(1, int(k)), temperature) for k in (self.subspace * d, d)
        )
        limit = min(self.tolerance, max(confined - whole, 1e-12))
        return [
            level_check("uniformity_gap", cell, against("uniformity_gap", 0), limit, at={"d": d})
        ]
