import dataclasses
from collections.abc import Iterator

from cltheory_core.analysers.layers.depth_laws import CENTRED_INPUTS
from cltheory_core.part import register
from cltheory_service.claims.base import Evidence, Tolerance
from cltheory_service.claims.checks import Check, Reading
from cltheory_service.claims.layers._base import DepthClaim


@register
class LinearDiscrimination(DepthClaim):
    """Each layer adds the same amount to 1 minus the largest cosine between two class means."""

    name = "linear_discrimination"
    metrics = ("discrimination_slope", "discrimination_r2")

    least_rise: Tolerance = 0.001
    """The minimum amount that each layer must add."""

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        def fall(slope: float) -> Reading:
            return Reading(-slope, -2 * self.least_rise)

        notes = (note for outcome in evidence.outcomes for note in outcome.trial.notes)
        centred = any((n.kind, n.analyser) == ("outside_theory", self.analyser) for n in notes)
        unless = f"That refutes nothing, because {CENTRED_INPUTS}." if centred else None
        for check in self.fit_checks(evidence, "-discrimination_slope", fall, self.least_rise):
            yield dataclasses.replace(check, unless=unless)
