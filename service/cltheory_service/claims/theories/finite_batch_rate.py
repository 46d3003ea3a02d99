import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator

from cltheory_core.objectives.infonce import InfoNce
from cltheory_core.registry import parts, register
from cltheory_service.claims.base import Evidence, InfoNceClaim, Tolerance
from cltheory_service.claims.checks import Check, exponent_check
from cltheory_service.scaling.excess import bound_shape, with_excess_loss
from cltheory_service.scaling.fit import NoFit, PowerLaw, local_slopes
from cltheory_service.scaling.question import EXCESS_LOSS
from cltheory_service.scaling.sample import Sample, TrialsByCell, by_seed
from cltheory_service.scaling.seeds import Cells, mean_interval
from cltheory_service.store.records import Trial

_RATE, _STEEPENING = -0.5, 0.05
_NOT_YET_ASYMPTOTIC = "The rate is asymptotic, and the fall may still be steepening: run larger N."


@register
class FiniteBatchRate(InfoNceClaim):
    """The spread and the bias of the loss on a finite batch fall at least as fast as N^-1/2."""

    name = "finite_batch_rate"
    conditions = (
        "InfoNCE, at two or more values of N or of finite_batch.sizes. The rate is an asymptotic "
        "upper bound: a faster fall supports it, and one that is still steepening cannot refute "
        "it. The rate of excess_loss is reported too, but decides nothing: at a fixed number of "
        "steps, a smaller N also sees less data."
    )
    if_contradicted = ""
    axis = "N"
    metrics = ("loss_sd",)
    also_reads = (EXCESS_LOSS,)

    tolerance: Tolerance = 0.12
    """How far an exponent in N may lie above -1/2."""

    def obstacle(self, trial: Trial) -> str | None:
        if (objective := trial.parameters["objective"]) not in parts(InfoNce):
            return f"the claim is about InfoNCE's loss, and {objective} has another"
        return None

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        across_trials = len(evidence.cells) > 1 and not evidence.tied
        for metric in ("loss_sd", "loss_bias"):
            trained, before = (
                _by_size(evidence.cells, metric, across_trials, after) for after in (True, False)
            )
            if len(trained) < 2 and metric == "loss_sd":
                evidence.gaps.append(
                    "a rate needs N alone to vary: sweep N, or give finite_batch some `sizes`"
                )
                return
            unless = _NOT_YET_ASYMPTOTIC if _may_steepen(trained) else None
            try:
                yield exponent_check(
                    metric,
                    "N",
                    trained,
                    before,
                    _RATE,
                    self.tolerance,
                    one_sided=True,
                    unless=unless,
                )
            except NoFit as reason:
                evidence.notes.append(f"{metric} is not tested, for it has no fit: {reason}")
        if across_trials:
            yield from self._excess(evidence)

    def _excess(self, evidence: Evidence) -> Iterator[Check]:
        outcomes = [outcome for cell in evidence.cells.values() for outcome in cell]
        cells = Sample([*with_excess_loss(outcomes)], [EXCESS_LOSS]).cells(["N"])
        excess = by_seed(cells, lambda outcome: outcome.values[EXCESS_LOSS]) or {}
        ends = [mean_interval([*cell.values()]) for cell in excess.values()]
        if len(cells) < 2 or not all(end and end[0] > 0 for end in ends):
            evidence.notes.append("excess_loss has no rate: it must be clearly above 0 at two N")
            return
        bound = PowerLaw(["N"], by_seed(cells, bound_shape) or {}).exponent("N").value
        check = exponent_check(
            EXCESS_LOSS, "N", excess, None, bound, self.tolerance, one_sided=True
        )
        yield dataclasses.replace(check, decisive=False)


def _by_size(cells: TrialsByCell, metric: str, across_trials: bool, trained: bool) -> Cells:
    """Each trial at its own N, or else those of the largest N at each size that they measure."""
    found: dict[tuple[float, ...], dict[int, float]] = defaultdict(dict)
    for at in cells if across_trials else [max(cells)]:
        for outcome in cells[at]:
            for name, value in (outcome.values if trained else outcome.control).items():
                if name == metric:
                    found[at][outcome.trial.seed] = value
                elif not across_trials and (size := re.fullmatch(rf"{metric}:N(\d+)", name)):
                    found[(int(size[1]),)][outcome.trial.seed] = value
    return found


def _may_steepen(cells: Cells) -> bool:
    slopes = [slope.value for slope in local_slopes(["N"], cells)]
    return len(slopes) < 2 or slopes[-1] < slopes[0] - _STEEPENING
