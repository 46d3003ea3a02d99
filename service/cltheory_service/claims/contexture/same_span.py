from collections.abc import Iterator
from statistics import fmean

from cltheory_core.part import register
from cltheory_service.claims.base import ContextureClaim, Evidence, Tolerance
from cltheory_service.claims.checks import Check, level_check, shortfall

_NO_GAP = (
    "The next singular values are so near that a loss can hardly tell their functions apart: "
    "choose a d, or a `top`, with a larger spectral_gap."
)


@register
class SameSpan(ContextureClaim):
    """Different objectives all learn the span of the context's top singular functions.

    Each gets its own verdict. Those that reach the exact span have reached the same one.
    """

    name = "same_span"
    if_contradicted = (
        "The theory is about the optimum over all functions: this encoder may be too narrow, or "
        "trained too little."
    )
    metrics = ("cca_r2", "swappable_functions", "compared_functions")

    tolerance: Tolerance = 0.05
    """How far under 1 cca_r2 may be."""

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        read = shortfall("cca_r2")
        for (d,), cell in evidence.cells.items():
            rivals, count = (fmean(o.values[name] for o in cell) for name in self.metrics[1:])
            # Each swap costs one function's share, and no more.
            missed = fmean(1 - outcome.values["cca_r2"] for outcome in cell)
            swapped = rivals and missed <= self.tolerance + rivals / count
            unless = _NO_GAP if swapped else None
            yield level_check("1 - cca_r2", cell, read, self.tolerance, at={"d": d}, unless=unless)
