import dataclasses
from collections.abc import Iterator

from cltheory_core.part import register
from cltheory_service.claims.base import Evidence, Tolerance
from cltheory_service.claims.checks import Check, unsettled
from cltheory_service.claims.nce._base import NceErrorClaim
from cltheory_service.scaling.sample import by_seed


@register
class NceRate(NceErrorClaim):
    """The mean squared error of the estimated parameters falls as 1/N."""

    name = "nce_rate"
    conditions = (
        "nce, with an energy whose family contains the data's distribution, at two or more "
        "values of N."
    )
    if_contradicted = "The rate is asymptotic: compare the errors with expected_parameter_mse."

    tolerance: Tolerance = 0.2
    """How far the exponent in N may lie from -1."""

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        (metric,) = self.metrics
        for check in self.exponent(evidence, -1, self.tolerance, two_sided=True):
            errors = by_seed(evidence.cells, lambda outcome: outcome.values[metric]) or {}
            yield dataclasses.replace(check, unless=unsettled(check, metric, "N", errors))
