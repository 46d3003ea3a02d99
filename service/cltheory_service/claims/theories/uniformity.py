from collections.abc import Iterator

from cltheory_core.registry import register
from cltheory_service.claims.base import Evidence, InfoNceClaim, Tolerance
from cltheory_service.claims.checks import Check, against, level_check


@register
class Uniformity(InfoNceClaim):
    """Training spreads u evenly over the sphere, where the uniformity potential is least."""

    name = "uniformity"
    metrics = ("uniformity_gap",)

    tolerance: Tolerance = 0.05
    """The largest uniformity_gap that counts as uniform, in nats."""

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        gap = against("uniformity_gap", 0)
        for (d,), cell in evidence.cells.items():
            yield level_check(
                "uniformity_gap", cell, gap, self.tolerance, at={"d": d}, one_sided=True
            )
