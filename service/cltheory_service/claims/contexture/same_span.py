from collections.abc import Iterator, Sequence
from statistics import fmean

from cltheory_core.part import register
from cltheory_service.claims.base import ContextureClaim, Evidence, Tolerance
from cltheory_service.claims.checks import Check, level_check, shortfall
from cltheory_service.collecting import grouped
from cltheory_service.results.outcome import Outcome
from cltheory_service.scaling.grouping import key

_NO_GAP = (
    "The next singular values are so near that a loss can hardly tell their functions apart: "
    "choose a d, or a `top`, with a larger spectral_gap."
)
_NO_GAIN = 0.01
_TOO_NARROW = (
    "The claim is about the optimum over all functions, and a wider encoder may still meet it: "
    "sweep its `width` until cca_r2 stops rising."
)


@register
class SameSpan(ContextureClaim):
    """Different objectives all learn the span of the context's top singular functions.

    Each objective gets its own verdict. Objectives that all reach the exact span also agree with
    each other.
    """

    name = "same_span"
    if_contradicted = "The theory is about the optimum over all functions, and this is one encoder."
    metrics = ("cca_r2", "swappable_functions", "compared_functions")

    tolerance: Tolerance = 0.05
    """How far under 1 cca_r2 may be."""

    def excuse(self, cell: Sequence[Outcome], evidence: Evidence) -> str | None:
        p = cell[0].trial.parameters
        width = f"{p['encoder']}.width"
        same = key(p, [width])
        alike = (o for o in evidence.sweep if key(o.trial.parameters, [width]) == same)
        by_width = grouped(
            (o for o in alike if "cca_r2" in o.values), lambda o: o.trial.parameters.get(width, 0)
        )
        widths = {p.get(width, 0), *sorted(by_width)[-2:]}
        scores = [fmean(o.values["cca_r2"] for o in by_width[one]) for one in widths]
        levelled = len(scores) > 1 and max(scores) - min(scores) < _NO_GAIN
        return super().excuse(cell, evidence) or (None if levelled else _TOO_NARROW)

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        read = shortfall("cca_r2")
        for (d,), cell in evidence.cells.items():
            rivals, count = (fmean(o.values[name] for o in cell) for name in self.metrics[1:])
            # Each swap costs one function's share, and no more.
            missed = fmean(1 - outcome.values["cca_r2"] for outcome in cell)
            swapped = rivals and missed <= self.tolerance + rivals / count
            unless = _NO_GAP if swapped else None
            yield level_check("1 - cca_r2", cell, read, self.tolerance, at={"d": d}, unless=unless)
