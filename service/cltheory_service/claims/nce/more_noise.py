import dataclasses
from collections.abc import Iterator

from cltheory_core.configuration.analysers import metric_named
from cltheory_core.part import register
from cltheory_service.claims.base import Evidence, Tolerance
from cltheory_service.claims.checks import Check
from cltheory_service.claims.nce._base import NceErrorClaim
from cltheory_service.scaling.fit import PowerLaw
from cltheory_service.scaling.sample import by_seed

_SATURATED = "Theory itself expects little more from so much noise: add a smaller ratio."


@register
class MoreNoise(NceErrorClaim):
    """More noise samples lower the estimate's error, towards that of maximum likelihood."""

    name = "more_noise"
    conditions = (
        "nce, with an energy whose family contains the data's distribution, at two or more "
        "noise ratios."
    )
    axis = "nce.noise_ratio"

    least_fall: Tolerance = 0.02
    """How far under 0 the error's exponent in the noise ratio must be."""

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        expected = -2 * self.least_fall
        for check in self.exponent(evidence, expected, self.least_fall):
            theory = by_seed(evidence.cells, lambda o: o.values.get("expected_parameter_mse"))
            law = theory and PowerLaw([self.axis], theory, metric_named(self.metrics[0])[0])
            flat = law and law.exponent(self.axis).value > expected
            yield dataclasses.replace(check, unless=_SATURATED if flat else None)
