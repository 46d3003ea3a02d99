from collections.abc import Iterator, Sequence

from cltheory_core.metrics import COLLAPSED
from cltheory_core.part import register
from cltheory_service.claims.base import Evidence, Tolerance, VjeClaim
from cltheory_service.claims.checks import Check, level_check, shortfall
from cltheory_service.results.outcome import Outcome
from cltheory_service.scaling.seeds import Share, Uncertain

_ACCURACY = "knn_accuracy"


@register
class VjeAblations(VjeClaim):
    """VJE fails with one scalar variance, with an unfactorised Student-t, and with nu = infinity.

    Failure means that the embedding collapses. The claim is refuted only by a network that learns
    in a run about as long as the paper's.
    """

    name = "vje_ablations"
    conditions = (
        "`vje.variance: scalar`, or `vje.likelihood: unfactorised` at a finite nu, or the "
        "factorised likelihood with `vje.nu: inf` and a learned variance."
    )
    metrics = (COLLAPSED,)
    also_reads = (_ACCURACY,)

    tolerance: Tolerance = 0.5
    """The largest fraction of seeds that the `spectrum` analyser may find not to have collapsed. At
    one half, a verdict needs six seeds."""

    def obstacle(self, outcome: Outcome) -> str | None:
        if other := super().obstacle(outcome):
            return other
        p = outcome.trial.parameters
        whole, gaussian = p["vje.likelihood"] == "unfactorised", p["vje.nu"] == "inf"
        ablations = (
            p["vje.variance"] == "scalar",
            whole and not gaussian,
            gaussian and not whole and p["vje.variance"] != "fixed",
        )
        return None if any(ablations) else "this is none of the three ablations"

    def excuse(self, cell: Sequence[Outcome], evidence: Evidence) -> str | None:
        if shorter := self.shorter_than_the_papers(cell):
            return shorter
        probed = [o for o in cell if _ACCURACY in o.values and _ACCURACY in o.control]
        gains = [o.values[_ACCURACY] - o.control[_ACCURACY] for o in probed]
        if not gains or Uncertain.mean_of(gains).sign() < 1:
            return "It can fail without collapsing, and `probe` shows no gain: run more seeds."
        return None

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        escaped = shortfall(COLLAPSED)
        for (d,), cell in evidence.cells.items():
            quantity = "the share of seeds that have not collapsed"
            yield level_check(quantity, cell, escaped, self.tolerance, at={"d": d}, estimate=Share)
