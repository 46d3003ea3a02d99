from collections.abc import Iterator, Sequence

from cltheory_core.part import register
from cltheory_service.claims.base import Evidence, Tolerance, VjeClaim
from cltheory_service.claims.checks import Check, against, level_check
from cltheory_service.results.outcome import Outcome

_VARIANCE = "posterior_variance"


@register
class VjePosteriorCollapse(VjeClaim):
    """Without its KL term, VJE's posterior collapses: its variance goes to 0.

    Only a run about as long as the paper's refutes it.
    """

    name = "vje_posterior_collapse"
    conditions = "`vje.beta: 0`, with a learned variance."
    metrics = (_VARIANCE,)

    tolerance: Tolerance = 0.01
    """The largest posterior_variance that counts as collapsed. The prior's is 1."""

    def obstacle(self, outcome: Outcome) -> str | None:
        if other := super().obstacle(outcome):
            return other
        p = outcome.trial.parameters
        applies = p["vje.beta"] == 0 and p["vje.variance"] != "fixed"
        return None if applies else "the claim is about vje.beta: 0, with a learned variance"

    def excuse(self, cell: Sequence[Outcome], evidence: Evidence) -> str | None:
        return self.shorter_than_the_papers(cell)

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        for (d,), cell in evidence.cells.items():
            yield level_check(_VARIANCE, cell, against(_VARIANCE, 0), self.tolerance, at={"d": d})
