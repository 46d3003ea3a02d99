import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from cltheory_core.part import register
from cltheory_service.claims.advice import Advice
from cltheory_service.claims.base import Claim, Evidence, Tolerance
from cltheory_service.claims.checks import Check, Read, against, level_check, paired
from cltheory_service.results.outcome import Outcome
from cltheory_service.scaling.grouping import varies

_LARGER_N = Advice("Even the best critic falls short at this N: run a larger N.", larger="N")
_WEAK_CRITIC = (
    "That refutes nothing, because a cosine critic may be short of the best one: train for longer, "
    "or change the temperature or d."
)


@register
class InformationCeiling(Claim):
    """log N - L_N rises with N to the mutual information, and passes neither that nor log N."""

    name = "information_ceiling"
    source = "Poole, Ozair, van den Oord, Alemi and Tucker, arXiv 1905.06922"
    conditions = (
        "Data whose mutual information is known, and two values or more of N. The rise is that of "
        "the best critic, so only an estimate above the ceiling can refute it."
    )
    about_optimum = False
    analyser = "information"
    axis = "N"
    metrics = ("mi_estimate", "mi_ceiling", "mutual_information", "best_mi_estimate")

    tolerance: Tolerance = 0.05
    """How far the estimate may lie above its ceiling, or fall from one N to the next, in nats."""
    shortfall: Tolerance = 0.1
    """The share of the mutual information that may be missing at the largest N."""

    def among(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        measured = super().among(outcomes)
        known = [o for o in measured if o.trial.state != "finished" or _is_known(o)]
        return known if any(map(_is_known, known)) and varies("N", known) else []

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        ceiling = against("mi_estimate", "mi_ceiling")
        for (n,), cell in evidence.cells.items():
            yield level_check("mi_estimate", cell, ceiling, self.tolerance, at={"N": n})
        for (smaller,), (n,) in itertools.pairwise(evidence.cells):
            if both := evidence.by_seed(smaller, n):
                before, after = zip(*both, strict=True)
                rise = paired("mi_estimate", before)
                yield _at_least("rise of mi_estimate", after, rise, self.tolerance, _WEAK_CRITIC)
        if len(evidence.cells) < 2:
            evidence.gaps.append("a rise takes two values or more of N")
        cell = evidence.cells[max(evidence.cells)]
        least = (1 - self.shortfall) * (whole := cell[0].values["mutual_information"])
        reachable = all(outcome.values["best_mi_estimate"] > least for outcome in cell)
        read, unless = against("mi_estimate", whole), _WEAK_CRITIC if reachable else _LARGER_N
        yield _at_least("the highest mi_estimate", cell, read, whole - least, unless)


def _at_least(
    name: str, cell: Sequence[Outcome], read: Read, tolerance: float, unless: str
) -> Check:
    at = {"N": cell[0].trial.parameters["N"]}
    check = level_check(name, cell, read, tolerance, at=at, unless=unless)
    return dataclasses.replace(check, at_least=True)


def _is_known(outcome: Outcome) -> bool:
    return "mutual_information" in outcome.values
