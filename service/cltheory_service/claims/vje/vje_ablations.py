from collections.abc import Iterator, Sequence

from cltheory_core.metrics import COLLAPSED
from cltheory_core.part import register
from cltheory_service.claims.base import Evidence, Tolerance, VjeClaim
from cltheory_service.claims.checks import Check, level_check, shortfall
from cltheory_service.results.outcome import Outcome
from cltheory_service.scaling.seeds import Share, Uncertain

_ACCURACY = "knn_accuracy"
_PAPERS_SAMPLES = 200 * 50_000  # 200 epochs of CIFAR-10.


@register
class VjeAblations(VjeClaim):
    """VJE fails with one scalar variance, and with an unfactorised Student-t.

    A collapse shows the failure. Only a network that learns, in a run about as long as the paper's,
    refutes it.
    """

    name = "vje_ablations"
    conditions = "`vje.variance: scalar`, or `vje.likelihood: unfactorised` at a finite nu."
    metrics = (COLLAPSED,)
    also_reads = (_ACCURACY,)

    tolerance: Tolerance = 0.5
    """The largest share of seeds that may escape the `spectrum` analyser's collapse flag. At
    one half, it takes six seeds to settle."""

    def obstacle(self, outcome: Outcome) -> str | None:
        if other := super().obstacle(outcome):
            return other
        p = outcome.trial.parameters
        whole = p["vje.likelihood"] == "unfactorised" and p["vje.nu"] != "inf"
        return None if whole or p["vje.variance"] == "scalar" else "this is neither ablation"

    def excuse(self, cell: Sequence[Outcome], evidence: Evidence) -> str | None:
        p = cell[0].trial.parameters
        if (share := p["steps"] * p["N"] / _PAPERS_SAMPLES) < 0.5:
            shorter = f"These runs see {100 * share:.2g}% of the samples that the paper's do"
            return f"{shorter}, so refute nothing there: set `samples: {_PAPERS_SAMPLES}`."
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
