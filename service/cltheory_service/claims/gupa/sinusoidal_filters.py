from collections.abc import Iterator

from cltheory_core.part import register
from cltheory_service.claims.base import Evidence, GupaClaim, Tolerance
from cltheory_service.claims.checks import Check, level_check, shortfall
from cltheory_service.results.outcome import Outcome


@register
class SinusoidalFilters(GupaClaim):
    """Training turns a one-layer CNN's filters into sinusoids."""

    name = "sinusoidal_filters"
    conditions = "`one_layer_cnn`, trained by gupa or euclidean_infonce."
    if_contradicted = (
        "Filters that mix a few sinusoids can give the same features, so the optimum need not "
        "separate them: look at the filter bank."
    )
    analyser = "filters"
    metrics = ("sinusoid_r2",)

    tolerance: Tolerance = 0.4
    """How far under 1 sinusoid_r2 may be."""

    def obstacle(self, outcome: Outcome) -> str | None:
        untrained = None if outcome.trial.parameters["steps"] else "the filters take no steps"
        return super().obstacle(outcome) or untrained

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        read = shortfall("sinusoid_r2")
        for (d,), cell in evidence.cells.items():
            yield level_check("1 - sinusoid_r2", cell, read, self.tolerance, at={"d": d})
