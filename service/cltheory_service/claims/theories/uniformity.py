from collections.abc import Iterator

from cltheory_core.registry import register
from cltheory_core.theory.sphere import uniform_potential
from cltheory_service.claims.base import Evidence, InfoNceClaim, Tolerance
from cltheory_service.claims.checks import Check, against, level_check


@register
class Uniformity(InfoNceClaim):
    """Training spreads u evenly over the sphere, where the uniformity potential is least."""

    name = "uniformity"
    metrics = ("uniformity_gap",)

    tolerance: Tolerance = 0.05
    """The largest uniformity_gap that counts as uniform, in nats."""
    share: Tolerance = 0.05
    """Nor may the gap pass this share of a collapsed embedding's, which is small at a high
    temperature."""

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        gap = against("uniformity_gap", 0)
        for (d,), cell in evidence.cells.items():
            temperature = cell[0].trial.parameters["temperature"]
            collapsed = 1 / temperature - uniform_potential(int(d), temperature)
            limit = min(self.tolerance, self.share * max(collapsed, 1e-9))
            yield level_check("uniformity_gap", cell, gap, limit, at={"d": d}, one_sided=True)
