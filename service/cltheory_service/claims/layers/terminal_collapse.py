import functools
import math
from collections.abc import Iterator, Mapping, Sequence

from pydantic import Field

from cltheory_core.part import register
from cltheory_service.claims.advice import Advice
from cltheory_service.claims.base import Evidence, Tolerance
from cltheory_service.claims.checks import Check, Reading, against, level_check
from cltheory_service.claims.layers._base import ClassifierClaim
from cltheory_service.results.outcome import Outcome

_ERROR, _NC4 = "classifier_error:train", "nc4:train"
_FALLING = ("nc1:train", "nc2_norms:train", "nc2_angles:train", "nc3:train")
_ROUNDING = 1e-9
_SLACK = 0.1  # A check is an expected value and a tolerance, which here add up to its limit.
_TOO_SHORT = (
    "Zero error was first seen in the last three quarters of training, which leaves collapse "
    "little time: train for longer, or analyse at earlier steps."
)
_STILL_FALLING = Advice(
    "It is still falling, so more training may meet the claim: train for longer.", longer=True
)
_NO_DECAY = "The paper's networks have weight decay, and these have none: set weight_decay."


@register
class TerminalCollapse(ClassifierClaim):
    """Collapse sets in after the training error reaches zero.

    NC1 to NC3 fall from their values at the first analysed step with no error, and NC4 ends at 0.
    """

    name = "terminal_collapse"
    source = "Papyan, Han and Donoho, PNAS 2020"
    conditions = "A classifier on stored data, with `neural_collapse` at steps in mid-training."
    if_contradicted = "The paper's networks are deep, and have BatchNorm."
    analyser = "neural_collapse"
    metrics = (_ERROR, _NC4, *_FALLING)

    zero_error: float = Field(0.001, ge=0, lt=1)
    """The largest training error that counts as zero."""
    share: float = Field(0.5, gt=0, le=1)
    """NC1 must fall to this fraction of its value at the first step with no error. NC2 and NC3 need
    only fall."""
    tolerance: Tolerance = 0.01
    """The largest NC4 at the end."""

    def obstacle(self, outcome: Outcome) -> str | None:
        return (
            None if outcome.on_stored_data else "the training error is measured only on stored data"
        )

    def excuse(self, cell: Sequence[Outcome], evidence: Evidence) -> str | None:
        decays = cell[0].trial.parameters["weight_decay"]
        return super().excuse(cell, evidence) if decays else _NO_DECAY

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        for (d,), cell in evidence.cells.items():
            errors, at = evidence.curves(cell, _ERROR), {"d": d}
            starts = {
                trial: min((s for s, error in curve.items() if error <= self.zero_error), default=0)
                for trial, curve in errors.items()
            }
            steps = cell[0].trial.parameters["steps"]
            if any(outcome.values[_ERROR] > self.zero_error for outcome in cell):
                evidence.gaps.append(f"at d = {d} the training error does not end at zero")
                continue
            if not all(0 < start < steps for start in starts.values()):
                fix = "train for longer, and give `analyse_at` steps from early on"
                evidence.gaps.append(f"at d = {d} no step in mid-training has zero error: {fix}")
                continue
            first, last = min(starts.values()), max(starts.values())
            evidence.notes.append(f"at d = {d}, zero error is first seen at step {first} to {last}")
            unless = _TOO_SHORT if 4 * last > steps else None
            for metric in _FALLING:
                curves = evidence.curves(cell, metric)
                then = {trial: curves[trial].get(start, 0) for trial, start in starts.items()}
                if min(then.values()) < _ROUNDING:  # As NC2 always is with two classes.
                    evidence.notes.append(f"{metric} has nothing to fall from, and is left out")
                    continue
                limit = math.log10(self.share) if metric == _FALLING[0] else 0
                read = functools.partial(_log_ratio, metric, then, limit - _SLACK)
                quantity = f"log10 of {metric} over its value at zero error"
                excuse = unless or (_STILL_FALLING if _falls(curves) else None)
                yield level_check(quantity, cell, read, _SLACK, at=at, unless=excuse)
            agreement = against(_NC4, 0)
            yield level_check(_NC4, cell, agreement, self.tolerance, at=at, unless=unless)


def _falls(curves: Mapping[str, Mapping[int, float]]) -> bool:
    """Over the seeds, between the last two analysed steps."""
    before, last = (sum([*curve.values()][i] for curve in curves.values()) for i in (-2, -1))
    return last < 0.95 * before


def _log_ratio(
    metric: str, then: Mapping[str, float], expected: float, outcome: Outcome, trained: bool
) -> Reading | None:
    value = outcome.measured(trained).get(metric)
    if value is None:
        return None
    return Reading(math.log10(max(value / then[outcome.trial.id], 1e-12)), expected)
