from collections.abc import Iterator, Sequence

from cltheory_core.part import register
from cltheory_service.claims.base import Evidence, GupaClaim, Tolerance
from cltheory_service.claims.checks import Check, against, level_check
from cltheory_service.results.outcome import Outcome

_PREDICTED = "solution_whitening_exponent"


@register
class PartialWhitening(GupaClaim):
    """Under translation and noise, sensitivity goes as g^-1/2 in waterfilling's band.

    That band is the frequencies that the exact solution selects. Above it, sensitivity falls away.
    """

    name = "partial_whitening"
    conditions = (
        "Images, and gupa or euclidean_infonce. Refuting the claim needs views with "
        "circular_crop and added_noise, and the `sensitivity` analyser's own band."
    )
    if_contradicted = "The paper proves it for stationary images: look at the sensitivity map."
    analyser = "sensitivity"
    metrics = ("whitening_exponent", "whitening_above_band")

    exponent: Tolerance = 0.15
    """How far whitening_exponent may be from that of the exact solution, or from -1/2 if you set
    the band yourself."""
    above: Tolerance = 0.75
    """The largest whitening_above_band that counts as partial."""

    def excuse(self, cell: Sequence[Outcome], evidence: Evidence) -> str | None:
        trial = cell[0].trial
        if not {"circular_crop", "added_noise"} <= {*trial.parameters["augmentation"].split("+")}:
            return "The paper claims it for translation with noise: use circular_crop+added_noise."
        if any(trial.analysers["sensitivity"][end] for end in ("lowest", "highest")):
            return "It may hold in the solution's own band: set `lowest` and `highest` to null."
        return super().excuse(cell, evidence)

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        slope, above = self.metrics
        solved = all(_PREDICTED in outcome.values for outcome in evidence.outcomes)
        half: str | float = _PREDICTED if solved else -0.5
        for (d,), cell in evidence.cells.items():
            at = {"d": d}
            yield level_check(
                slope, cell, against(slope, half), self.exponent, at=at, two_sided=True
            )
            yield level_check(above, cell, against(above, 0), self.above, at=at)
