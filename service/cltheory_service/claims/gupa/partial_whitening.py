from collections.abc import Iterator

from cltheory_core.part import register
from cltheory_service.claims.base import Evidence, GupaClaim, Tolerance
from cltheory_service.claims.checks import Check, against, level_check


@register
class PartialWhitening(GupaClaim):
    """Sensitivity goes as g^-1/2 within a band of middle frequencies, and falls away above it."""

    name = "partial_whitening"
    conditions = (
        "Images, and gupa or euclidean_infonce. The band is the `sensitivity` analyser's. Choose "
        "it beforehand, from where the images' power is well above the views' noise."
    )
    if_contradicted = (
        "It may hold in another band. d features can whiten only about d frequencies, or d bands "
        "of them: look at the sensitivity map."
    )
    analyser = "sensitivity"
    metrics = ("whitening_exponent", "whitening_above_band")

    exponent: Tolerance = 0.15
    """How far whitening_exponent may be from -1/2."""
    above: Tolerance = 0.75
    """The largest whitening_above_band that counts as partial."""

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        (slope, above), half = self.metrics, -0.5
        for (d,), cell in evidence.cells.items():
            at = {"d": d}
            yield level_check(
                slope, cell, against(slope, half), self.exponent, at=at, two_sided=True
            )
            yield level_check(above, cell, against(above, 0), self.above, at=at)
