from collections.abc import Iterator

from cltheory_core.metrics import COLLAPSED
from cltheory_core.part import register
from cltheory_service.claims.base import Evidence, Tolerance, VjeClaim
from cltheory_service.claims.checks import Check, level_check, shortfall
from cltheory_service.results.select import Outcome
from cltheory_service.scaling.seeds import Share


@register
class VjeAblations(VjeClaim):
    """VJE collapses with one scalar variance, and with an unfactorised Student-t."""

    name = "vje_ablations"
    conditions = "`vje.variance: scalar`, or `vje.likelihood: unfactorised` at a finite nu."
    if_contradicted = (
        "An ablation can fail to learn without collapsing: compare its probes with its control's."
    )
    metrics = (COLLAPSED,)

    tolerance: Tolerance = 0.5
    """The largest share of seeds that may escape the `spectrum` analyser's collapse flag. At
    one half, it takes six seeds to settle."""

    def obstacle(self, outcome: Outcome) -> str | None:
        if other := super().obstacle(outcome):
            return other
        p = outcome.trial.parameters
        whole = p["vje.likelihood"] == "unfactorised" and p["vje.nu"] != "inf"
        return None if whole or p["vje.variance"] == "scalar" else "this is neither ablation"

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        escaped = shortfall(COLLAPSED)
        for (d,), cell in evidence.cells.items():
            quantity = "the share of seeds that have not collapsed"
            yield level_check(quantity, cell, escaped, self.tolerance, at={"d": d}, estimate=Share)
