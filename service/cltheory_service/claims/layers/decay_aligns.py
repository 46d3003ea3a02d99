import itertools
from collections.abc import Iterator, Sequence

from cltheory_core.objectives.base import LOSS
from cltheory_core.part import register
from cltheory_service.claims.advice import Advice
from cltheory_service.claims.base import Claim, Evidence, Tolerance
from cltheory_service.claims.checks import Check, Reading, level_check
from cltheory_service.claims.optimum import unconverged
from cltheory_service.results.outcome import Outcome
from cltheory_service.scaling.grouping import varies

_METRIC = "relation_excess"
_STIFLED = "That much weight decay keeps the network from learning: leave it out."
_TOO_SHORT = Advice(
    (
        "The decay has had too little time to act: train until steps x learning_rate x "
        "weight_decay is well over 1."
    ),
    longer=True,
)


@register
class DecayAligns(Claim):
    """Representations, gradients and weights align more as the weight decay grows.

    Alignment is relation_excess: the six correlations over all layers, each minus its null.
    """

    name = "decay_aligns"
    source = "Ziyin et al., arXiv 2410.03006"
    conditions = "Two or more values of weight_decay, with the same seeds."
    axis = "weight_decay"
    analyser = "layer_relations"
    metrics = (_METRIC,)

    least_gain: Tolerance = 0.02
    """How much higher the alignment must be at the largest weight decay than at the smallest."""
    tolerance: Tolerance = 0.02
    """How far the alignment may fall from one weight decay to the next."""

    def among(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        measured = super().among(outcomes)
        return measured if varies(self.axis, measured) else []

    def excuse(self, cell: Sequence[Outcome], evidence: Evidence) -> str | None:
        """The theory is about stationary training, in which the batches' noise plays its part."""
        p = evidence.cells[max(evidence.cells)][0].trial.parameters
        rate = p["learning_rate"] / (1 - p["momentum"] if p["optimiser"] == "sgd" else 1)
        acted = p["steps"] * rate * p["weight_decay"] >= 1
        return unconverged(cell) or (None if acted else _TOO_SHORT)

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        decays = [decay for (decay,) in evidence.cells]
        if len(decays) < 2 or not evidence.by_seed(*decays):
            evidence.gaps.append("it takes two weight decays or more, with the same seeds")
            return
        yield _fall(evidence, decays[0], decays[-1], -2 * self.least_gain, self.least_gain)
        for low, high in itertools.pairwise(decays) if len(decays) > 2 else ():
            yield _fall(evidence, low, high, 0, self.tolerance)


def _fall(evidence: Evidence, low: float, high: float, expected: float, tolerance: float) -> Check:
    rows = evidence.by_seed(low, high)
    partners = {first.trial.seed: second for first, second in rows}

    def read(outcome: Outcome, trained: bool) -> Reading | None:
        pair = outcome, partners[outcome.trial.seed]
        first, second = (o.measured(trained).get(_METRIC) for o in pair)
        return None if first is None or second is None else Reading(first - second, expected)

    quantity = f"{_METRIC} at weight decay {low:g}, minus that at {high:g}"
    unless = _STIFLED if _stifled(evidence, high) else None
    cell = [row[0] for row in rows]
    return level_check(quantity, cell, read, tolerance, unless=unless)


def _stifled(evidence: Evidence, decay: float) -> bool:
    """Whether its loss ends no lower than the least decayed network's curve began."""
    rows = evidence.by_seed(*min(evidence.cells), decay)
    curves = evidence.curves([outcome for row in rows for outcome in row], LOSS.name)
    losses = [[[*curves.get(o.trial.id, {}).values()] for o in row] for row in rows]
    return any(len(free) > 1 and held and held[-1] >= free[0] for free, held in losses)
