from collections.abc import Iterator

from cltheory_core.part import register
from cltheory_service.claims.base import Evidence, InfoNceClaim, Tolerance
from cltheory_service.claims.checks import Check, against, level_check


@register
class GaussianProjections(InfoNceClaim):
    """Any few coordinates of u are jointly as near a Gaussian as the uniform sphere's are."""

    name = "gaussian_projections"
    metrics = (
        "excess_kurtosis",
        "unit_mardia_kurtosis",
        "unit_mardia_skewness",
        "worst_direction_ks",
    )

    kurtosis: Tolerance = 0.1
    """How far the excess kurtosis, of single coordinates and jointly, may lie from its null."""
    skewness: Tolerance = 0.1
    """How far Mardia's skewness may lie above its null."""
    distance: Tolerance = 0.02
    """How far the worst direction's Kolmogorov distance may lie above its null."""

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        limits = (self.kurtosis, self.kurtosis, self.skewness, self.distance)
        for (d,), cell in evidence.cells.items():
            for metric, limit in zip(self.metrics, limits, strict=True):
                reading, two_sided = against(metric, f"null_{metric}"), "kurtosis" in metric
                yield level_check(metric, cell, reading, limit, at={"d": d}, two_sided=two_sided)
