import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from cltheory_core.configuration.analysers import metric_named
from cltheory_core.objectives.infonce import InfoNce
from cltheory_core.part import register
from cltheory_core.registry import parts
from cltheory_service.claims.advice import Advice
from cltheory_service.claims.base import Evidence, InfoNceClaim, Tolerance
from cltheory_service.claims.checks import Check, exponent_check, unsettled
from cltheory_service.results.outcome import Outcome
from cltheory_service.scaling.excess import bound_shape, with_excess_loss
from cltheory_service.scaling.fit import NoFit, PowerLaw
from cltheory_service.scaling.question import EXCESS_LOSS
from cltheory_service.scaling.sample import Sample, TrialsByCell, by_seed
from cltheory_service.scaling.seeds import Cells, Uncertain
from cltheory_service.scaling.series import HELD_FIXED, held_fixed

_FIXED_ENCODER = ("loss_sd", "loss_bias")
_RATE = -0.5
_TOO_SMALL = Advice(
    "The rate is asymptotic, and these N may be too small to show it: run larger N.", larger="N"
)


@register
class FiniteBatchRate(InfoNceClaim):
    """The spread and the bias of the loss on a finite batch fall at least as fast as N^-1/2."""

    name = "finite_batch_rate"
    source = f"derived here for a fixed encoder, from the rate that {InfoNceClaim.source} quote"
    conditions = (
        "InfoNCE, at two or more values of N or of finite_batch.sizes. The rate is an "
        "asymptotic upper bound: a faster fall supports it. It is refuted only by slopes over "
        "three large N that do not bend towards -1/2. The rate of excess_loss is reported too, "
        "but decides nothing, because it also depends on how far each N was trained."
    )
    about_optimum = False
    axis = "N"
    metrics = ("loss_sd",)
    also_reads = (EXCESS_LOSS,)

    tolerance: Tolerance = 0.12
    """How far an exponent in N may lie above -1/2. An N counts as large enough once |loss_bias| is
    within this too."""

    def obstacle(self, outcome: Outcome) -> str | None:
        if (objective := outcome.trial.parameters["objective"]) not in parts(InfoNce):
            return f"the claim is about InfoNCE's loss, and {objective} has another"
        return None

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        across_trials = len(evidence.cells) > 1 and not evidence.tied
        spread, bias = (_by_size(evidence.cells, m, across_trials, True) for m in _FIXED_ENCODER)
        if len(spread) < 2:
            evidence.gaps.append(
                "a rate needs N alone to vary: sweep N, or give finite_batch `sizes`"
            )
            return
        # Where the positive pair still weighs on the sum, it flattens the slope by about the bias.
        large = [
            at for at in bias if at in spread and abs(fmean(bias[at].values())) <= self.tolerance
        ]
        fitted = large if len(large) > 1 else [*spread]
        if small := [f"{n:g}" for (n,) in sorted(spread) if (n,) not in fitted]:
            evidence.notes.append(f"N = {', '.join(small)} is too small for the rate, and left out")
        for metric in _FIXED_ENCODER:
            both = (_by_size(evidence.cells, metric, across_trials, t) for t in (True, False))
            trained, before = ({at: one[at] for at in one if at in fitted} for one in both)
            try:
                check = exponent_check(metric, "N", trained, before, _RATE, self.tolerance)
                unless = _TOO_SMALL if len(large) < 3 else unsettled(check, metric, "N", trained)
                yield dataclasses.replace(check, unless=unless)
            except NoFit as reason:
                fix = "run larger N, or raise finite_batch's samples"
                evidence.gaps.append(f"{metric} has no rate, because {reason}: {fix}")
        if across_trials:
            yield from self._excess(evidence)

    def _excess(self, evidence: Evidence) -> Iterator[Check]:
        outcomes = evidence.outcomes
        cells = Sample([*with_excess_loss(outcomes)], [EXCESS_LOSS]).cells(["N"])
        excess = by_seed(cells, lambda outcome: outcome.values[EXCESS_LOSS]) or {}
        if len(cells) < 2 or any(
            Uncertain.mean_of([*c.values()]).sign() < 1 for c in excess.values()
        ):
            evidence.notes.append("excess_loss has no rate: it must be clearly above 0 at two N")
            return
        bound = (
            PowerLaw(["N"], by_seed(cells, bound_shape) or {}, metric_named(EXCESS_LOSS)[0])
            .exponent("N")
            .value
        )
        check = exponent_check(EXCESS_LOSS, "N", excess, None, bound, self.tolerance)
        if length := held_fixed(evidence.cells, 0):
            evidence.notes.append(f"for excess_loss, {HELD_FIXED[length]}")
        yield dataclasses.replace(check, decisive=False)


def _by_size(cells: TrialsByCell, metric: str, across_trials: bool, trained: bool) -> Cells:
    """Each trial at its own N, or else those of the largest N at each size that they measure."""
    found: dict[tuple[float, ...], dict[int, float]] = defaultdict(dict)
    for at in cells if across_trials else [max(cells)]:
        for outcome in cells[at]:
            for name, value in outcome.measured(trained).items():
                if name == metric:
                    found[at][outcome.trial.seed] = value
                elif not across_trials and (size := re.fullmatch(rf"{metric}:N(\d+)", name)):
                    found[(int(size[1]),)][outcome.trial.seed] = value
    return found
