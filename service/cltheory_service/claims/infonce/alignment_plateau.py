import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from cltheory_core.objectives.siamese import ALIGNMENT
from cltheory_core.part import register
from cltheory_service.claims.base import Evidence, InfoNceClaim, Tolerance
from cltheory_service.claims.checks import Check, Reading, against, level_check
from cltheory_service.results.outcome import Outcome

_STILL_MOVING = (
    "Alignment is still moving, which cannot refute a later plateau: train for more steps."
)


@register
class AlignmentPlateau(InfoNceClaim):
    """Training takes alignment to a plateau, which lies under the bound."""

    name = "alignment_plateau"
    about_optimum = False
    metrics = ("alignment", ALIGNMENT.name)

    drift: Tolerance = 0.02
    """How far train.alignment may move from the third quarter of training to the fourth. If it
    moves no further than this over all of training, the untrained network was already on the
    plateau."""
    share: Tolerance = 0.1
    """If alignment does move further than `drift` over training, its last move may be at most this
    fraction of the whole. A steady rise gives a quarter. A cosine schedule alone shrinks the last
    move to a third, so with that schedule the limit is a third of this value."""
    tolerance: Tolerance = 0.01
    """How far the plateau may lie above the bound, where eta2 is known."""

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        outcomes = evidence.outcomes
        curves = evidence.curves(outcomes, ALIGNMENT.name)
        if min(map(len, curves.values())) < 4:
            evidence.gaps.append("a plateau needs a curve: run 4 or more steps and log_points")
            return

        for (d,), cell in evidence.cells.items():
            at = {"d": d}
            yield self._levelling(cell, curves, at)
            if all("alignment_bound" in outcome.values for outcome in cell):
                bounded = against("alignment", "alignment_bound")
                yield level_check("alignment", cell, bounded, self.tolerance, at=at)
            elif not evidence.notes:
                evidence.notes.append("eta2 is not known exactly, so only the levelling is tested")

    def _levelling(
        self,
        cell: Sequence[Outcome],
        curves: Mapping[str, Mapping[int, float]],
        at: dict[str, float],
    ) -> Check:
        """The control's reading is the whole move: from the furthest level to the last."""
        levels = {o.trial.id: _levels(o, [*curves[o.trial.id].values()]) for o in cell}
        moves = [fmean(one[-1] - one[stage] for one in levels.values()) for stage in range(3)]
        furthest = max(range(3), key=lambda stage: abs(moves[stage]))
        whole = abs(moves[furthest])

        def movement(outcome: Outcome, trained: bool) -> Reading:
            own = levels[outcome.trial.id]
            return Reading(own[-1] - own[-2 if trained else furthest], 0)

        share = self.share / (3 if cell[0].trial.parameters["schedule"] == "cosine" else 1)
        limit = self.drift if whole <= self.drift else min(self.drift, share * whole)
        check = level_check("alignment's last move", cell, movement, limit, at=at, two_sided=True)
        return dataclasses.replace(check, unless=_STILL_MOVING if check.deviation.sign() else None)


def _levels(outcome: Outcome, curve: Sequence[float]) -> list[float]:
    """Alignment before training, and its mean in each quarter of it."""
    quarters = [fmean(curve[len(curve) * q // 4 : len(curve) * (q + 1) // 4]) for q in range(4)]
    return [outcome.control.get("alignment", curve[0]), *quarters]
