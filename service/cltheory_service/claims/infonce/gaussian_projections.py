from collections.abc import Sequence

from cltheory_core.part import register
from cltheory_service.claims.base import Tolerance
from cltheory_service.claims.checks import Check, against, level_check
from cltheory_service.claims.infonce._limit import LimitClaim
from cltheory_service.results.outcome import Outcome


@register
class GaussianProjections(LimitClaim):
    """At the optimum, and as d grows, any few coordinates of u become jointly Gaussian.

    Each statistic is compared with its value on the uniform sphere at the same d.
    """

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

    def checks_at(self, d: int, cell: Sequence[Outcome]) -> list[Check]:
        limits = (self.kurtosis, self.kurtosis, self.skewness, self.distance)
        return [
            level_check(
                name,
                cell,
                against(name, f"null_{name}"),
                limit,
                at={"d": d},
                two_sided="kurtosis" in name,
            )
            for name, limit in zip(self.metrics, limits, strict=True)
        ]
