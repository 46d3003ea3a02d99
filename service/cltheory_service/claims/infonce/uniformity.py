from collections.abc import Iterator

from pydantic import Field

from cltheory_core.part import register
from cltheory_core.theory.infonce import uniform_potential
from cltheory_service.claims.base import Evidence, InfoNceClaim, Tolerance
from cltheory_service.claims.checks import Check, against, level_check


@register
class Uniformity(InfoNceClaim):
    """Training spreads u evenly over the sphere, where the uniformity potential is least."""

    name = "uniformity"
    metrics = ("uniformity_gap",)

    tolerance: Tolerance = 0.05
    """The largest uniformity_gap that counts as uniform, in nats."""
    subspace: float = Field(0.25, gt=0, lt=1)
    """Nor may the gap pass that of a uniform law on this share of the d dimensions. At a large d or
    a high temperature, even a collapsed embedding has a small gap."""

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        gap = against("uniformity_gap", 0)
        for (d,), cell in evidence.cells.items():
            temperature = cell[0].trial.parameters["temperature"]
            confined, whole = (
                uniform_potential(max(1, int(k)), temperature) for k in (self.subspace * d, d)
            )
            limit = min(self.tolerance, max(confined - whole, 1e-12))
            yield level_check("uniformity_gap", cell, gap, limit, at={"d": d})
