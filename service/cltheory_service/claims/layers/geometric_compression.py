from collections.abc import Iterator

from pydantic import Field

from cltheory_core.part import register
from cltheory_service.claims.base import Evidence
from cltheory_service.claims.checks import Check, Reading
from cltheory_service.claims.layers._base import DepthClaim


@register
class GeometricCompression(DepthClaim):
    """Each layer shrinks tr S_W / tr S_B by the same factor."""

    name = "geometric_compression"
    metrics = ("compression_ratio", "compression_r2")

    largest_ratio: float = Field(0.9, gt=0, lt=1)
    """The fitted factor per layer must be below this value."""

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        yield from self.fit_checks(
            evidence, "compression_ratio", lambda ratio: Reading(ratio, 0), self.largest_ratio
        )
