import math
from collections.abc import Iterator

from cltheory_core.part import register
from cltheory_service.claims.base import Evidence, Tolerance, VjeClaim
from cltheory_service.claims.checks import Check, Reading, derived, level_check
from cltheory_service.results.outcome import Outcome

_HIDDEN = (
    "Views do not attract, but neither are they seen to repel: train for longer, or set "
    "vje.samples: 0, since a sample's noise keeps the angle near 90 degrees."
)


@register
class VjeRepulsion(VjeClaim):
    """Once nu x variance exceeds 3(nu + d - 1)/(d - 2), VJE's views stop attracting, and repel."""

    name = "vje_repulsion"
    source = "derived here, for one variance, from the loss of Oji and Fieguth, arXiv 2602.05639"
    conditions = (
        "The factorised likelihood with its Jacobian term, and an attraction_ratio above 1 at "
        "the end of training. Below the threshold, views may or may not attract."
    )
    metrics = ("mean_angle", "attraction_ratio")

    margin: Tolerance = 0.05
    """How far, in radians, mean_angle must lie below pi/2 to show attraction, or above pi/2 to show
    repulsion."""

    def obstacle(self, outcome: Outcome) -> str | None:
        if other := super().obstacle(outcome):
            return other
        p = outcome.trial.parameters
        if p["vje.likelihood"] != "factorised" or not p["vje.jacobian"]:
            return "the threshold comes from the Jacobian term, which this loss lacks"
        under = outcome.values.get("attraction_ratio", math.inf) <= 1
        return "nu x variance is under the threshold" if under else None

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        from_opposite = derived("mean_angle", lambda angle: Reading(math.pi - angle, 0))
        limits = (math.pi / 2 + self.margin, None), (max(math.pi / 2 - self.margin, 1e-9), _HIDDEN)
        for (d,), cell in evidence.cells.items():
            for limit, unless in limits:
                yield level_check(
                    "pi - mean_angle", cell, from_opposite, limit, at={"d": d}, unless=unless
                )
