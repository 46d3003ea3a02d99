from collections.abc import Iterator, Mapping
from statistics import fmean

from cltheory_core.objectives.contrastive import ALIGNMENT
from cltheory_core.registry import register
from cltheory_service.claims.base import Evidence, InfoNceClaim, Tolerance
from cltheory_service.claims.checks import Check, Reading, against, level_check
from cltheory_service.results import Outcome

_STILL_MOVING = (
    "Alignment is still moving, which cannot refute a later plateau: train for more steps."
)


@register
class AlignmentPlateau(InfoNceClaim):
    """Training takes alignment to a plateau, which lies under the bound."""

    name = "alignment_plateau"
    if_contradicted = ""
    metrics = ("alignment", ALIGNMENT.name)

    drift: Tolerance = 0.02
    """How far train.alignment may move from the third quarter of training to the fourth. The
    control is on the plateau already if its alignment is this near the trained network's."""
    tolerance: Tolerance = 0.01
    """How far the plateau may lie above the bound, where eta2 is known."""

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        outcomes = [outcome for cell in evidence.cells.values() for outcome in cell]
        curves = evidence.curves(outcomes, ALIGNMENT.name)
        if min(map(len, curves.values())) < 4:
            evidence.gaps.append("a plateau needs a curve: run 4 or more steps and log_points")
            return

        def movement(outcome: Outcome, trained: bool) -> Reading | None:
            if trained:
                return Reading(_late_drift(curves[outcome.trial.id]), 0)
            start = outcome.control.get("alignment")
            return None if start is None else Reading(outcome.values["alignment"] - start, 0)

        for (d,), cell in evidence.cells.items():
            at = {"d": d}
            yield level_check(
                "alignment's drift", cell, movement, self.drift, at=at, unless=_STILL_MOVING
            )
            if all("alignment_bound" in outcome.values for outcome in cell):
                bounded = against("alignment", "alignment_bound")
                yield level_check("alignment", cell, bounded, self.tolerance, at=at, one_sided=True)
            elif not evidence.notes:
                evidence.notes.append("eta2 is not known exactly, so only the levelling is tested")


def _late_drift(curve: Mapping[int, float]) -> float:
    values, quarter = list(curve.values()), len(curve) // 4
    return fmean(values[-quarter:]) - fmean(values[-2 * quarter : -quarter])
