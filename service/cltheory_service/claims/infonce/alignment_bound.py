from collections.abc import Iterator

from cltheory_core.part import register
from cltheory_service.claims.base import Evidence, InfoNceClaim, Tolerance
from cltheory_service.claims.checks import Check, against, level_check
from cltheory_service.results.outcome import Outcome

_ONLY_A_LOWER_BOUND = (
    "An estimate of eta2 is too low if anything, so it cannot show the bound broken: "
    "raise the eta2 analyser's samples, or use gaussian data, where eta2 is known."
)


@register
class AlignmentBound(InfoNceClaim):
    """No encoder aligns two views beyond E[u.v] = eta2 + (1 - eta2)|E u|^2."""

    name = "alignment_bound"
    conditions = (
        "Any encoder and objective. eta2 is exact for the Gaussian channel on gaussian data. On "
        "other data, the eta2 analyser's estimate can confirm the bound, but never refute it."
    )
    about_optimum = False
    metrics = ("alignment",)
    also_reads = ("alignment_bound_estimate",)

    tolerance: Tolerance = 0.01
    """How far alignment may lie above the bound."""

    def obstacle(self, outcome: Outcome) -> str | None:
        return None

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        bounds = {"alignment_bound": None, "alignment_bound_estimate": _ONLY_A_LOWER_BOUND}
        for (d,), cell in evidence.cells.items():
            known = [name for name in bounds if all(name in outcome.values for outcome in cell)]
            if not known:
                evidence.gaps.append(
                    "eta2 is unknown for this data and augmentation: "
                    "POST {analysers: [eta2]} to /analyse, or run `cltheory analyse SWEEP eta2`"
                )
                continue
            read, unless = against("alignment", known[0]), bounds[known[0]]
            yield level_check("alignment", cell, read, self.tolerance, at={"d": d}, unless=unless)
