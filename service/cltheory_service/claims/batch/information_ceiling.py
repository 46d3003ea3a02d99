import itertools
from collections.abc import Iterator, Sequence
from statistics import fmean

from cltheory_core.part import register
from cltheory_service.claims.base import Claim, Evidence, Tolerance
from cltheory_service.claims.checks import Check, Read, Reading, against, level_check
from cltheory_service.results.outcome import Outcome
from cltheory_service.scaling.grouping import varies

_WEAK_CRITIC = (
    "That refutes nothing, because a cosine critic may be short of the best one: train for longer, "
    "or change the temperature or d."
)


@register
class InformationCeiling(Claim):
    """The estimate log N - L_N exceeds neither log N nor the mutual information. It rises with N,
    and comes near the best critic's estimate, which tends to the mutual information."""

    name = "information_ceiling"
    source = "Poole, Ozair, van den Oord, Alemi and Tucker, arXiv 1905.06922"
    conditions = (
        "Data whose mutual information is known, and two values or more of N. A trained critic "
        "need not be the best, so only an estimate above the ceiling can refute it."
    )
    about_optimum = False
    analyser = "information"
    axis = "N"
    metrics = ("mi_estimate", "mi_ceiling", "mutual_information", "best_mi_estimate")

    tolerance: Tolerance = 0.05
    """How far the estimate may lie above its ceiling, or fall from one N to the next, in nats."""
    shortfall: Tolerance = 0.1
    """The fraction of the best critic's estimate that may be missing at the largest N."""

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
                yield _at_least("rise of mi_estimate", after, _rise_from(before), self.tolerance)
        if len(evidence.cells) < 2:
            evidence.gaps.append("a rise takes two values or more of N")
        cell = evidence.cells[max(evidence.cells)]
        best = fmean(outcome.values["best_mi_estimate"] for outcome in cell)
        read, allowed = against("mi_estimate", "best_mi_estimate"), self.shortfall * best
        yield _at_least(
            "mi_estimate beside the best critic's", cell, read, max(allowed, self.tolerance)
        )
        whole = cell[0].values["mutual_information"]
        evidence.notes.append(
            f"at the largest N, the best critic shows {best:.3g} of {whole:.3g} nats"
        )


def _at_least(name: str, cell: Sequence[Outcome], read: Read, tolerance: float) -> Check:
    at = {"N": cell[0].trial.parameters["N"]}
    return level_check(name, cell, read, tolerance, at=at, at_least=True, unless=_WEAK_CRITIC)


def _rise_from(smaller: Sequence[Outcome]) -> Read:
    by_seed = {outcome.trial.seed: outcome for outcome in smaller}

    def read(outcome: Outcome, trained: bool) -> Reading | None:
        both = (outcome, by_seed[outcome.trial.seed])
        after, before = (one.measured(trained).get("mi_estimate") for one in both)
        return None if after is None or before is None else Reading(after - before, 0)

    return read


def _is_known(outcome: Outcome) -> bool:
    return "mutual_information" in outcome.values
