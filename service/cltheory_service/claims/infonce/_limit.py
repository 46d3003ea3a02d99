"""What the claims about InfoNCE's optimum in the limit of a large d share."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from statistics import fmean

from cltheory_core.theory.infonce import linear_population_loss
from cltheory_service.claims.advice import Advice
from cltheory_service.claims.base import Evidence, InfoNceClaim
from cltheory_service.claims.checks import Check
from cltheory_service.collecting import grouped
from cltheory_service.results.outcome import Outcome
from cltheory_service.scaling.question import POPULATION_LOSS
from cltheory_service.scaling.scales import setting_the_scale
from cltheory_service.scaling.seeds import Uncertain

_LEAST_D, _LEAST_N = 16, 64
_NO_FALL, _SLOW_FALL = 0.01, 0.05  # Of a miss, for each doubling of d.
_CLEARLY_LOWER = 0.01  # In nats.
_LARGER_D = Advice(
    "The claim is a limit in d, and a larger d may still meet it: run a larger d too.", larger="d"
)


class LimitClaim(InfoNceClaim):
    """The largest d decides. A miss there refutes it only if it has stopped falling in d."""

    conditions = (
        f"{InfoNceClaim.conditions} The verdict rests on the largest d. Refuting the claim needs "
        f"two values of d, the larger at least {_LEAST_D}, and N of at least {_LEAST_N}."
    )
    if_contradicted = (
        "The theory assumes an optimum at which alignment costs no uniformity, which this data or "
        "this encoder may lack."
    )

    @abstractmethod
    def checks_at(self, d: int, cell: Sequence[Outcome]) -> list[Check]:
        """The same quantities, in one order, at every d."""

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        *smaller, largest = (self.checks_at(int(d), cell) for (d,), cell in evidence.cells.items())
        yield from (dataclasses.replace(c, decisive=False) for some in smaller for c in some)
        excuse = self.excuse(evidence.cells[max(evidence.cells)], evidence)
        for index, check in enumerate(largest):
            stays = bool(smaller) and _stays(smaller[-1][index], check)
            yield dataclasses.replace(check, unless=excuse or (None if stays else _LARGER_D))

    def excuse(self, cell: Sequence[Outcome], evidence: Evidence) -> str | None:
        if reason := super().excuse(cell, evidence) or _beaten(cell, evidence.sweep):
            return reason
        if cell[0].trial.parameters["N"] < _LEAST_N:
            return f"The claim is about the population loss: run N of {_LEAST_N} or more."
        return None


def _stays(smaller: Check, largest: Check) -> bool:
    """Whether no fall of the miss shows from one d to the next, and a quick one is ruled out."""
    seeds = smaller.pairs.keys() & largest.pairs.keys()
    if largest.at["d"] < _LEAST_D or not seeds:
        return False
    sign = math.copysign(1, largest.deviation.value)
    falls = [sign * (smaller.pairs[seed][0] - largest.pairs[seed][0]) for seed in seeds]
    ends, doublings = (
        Uncertain.mean_of(falls).interval(),
        math.log2(largest.at["d"] / smaller.at["d"]),
    )
    unit = doublings * abs(largest.deviation.value)
    return ends is not None and ends[0] < _NO_FALL * unit and ends[1] < _SLOW_FALL * unit


def _beaten(cell: Sequence[Outcome], sweep: Sequence[Outcome]) -> str | None:
    """A known solution with a lower loss proves that these networks are not at the optimum."""
    if any(POPULATION_LOSS not in outcome.values for outcome in cell):
        return None
    p, own = cell[0].trial.parameters, _mean_loss(cell)
    task = {
        name: p.get(name) for name in ("objective", "d", *setting_the_scale(POPULATION_LOSS, p))
    }
    rivals = (
        outcome
        for outcome in sweep
        if POPULATION_LOSS in outcome.values
        and all(outcome.trial.parameters.get(name) == value for name, value in task.items())
    )
    configurations = grouped(rivals, lambda outcome: outcome.trial.configuration).values()
    known = {"another configuration here": min(map(_mean_loss, configurations)) + _CLEARLY_LOWER}
    channel = p["dataset"], p["augmentation"], p.get("gaussian_channel.scales")
    if channel == ("gaussian", "gaussian_channel", "1") and "temperature" in p:
        eta2 = 1 - p["augmentation_strength"]
        known["a linear map"] = linear_population_loss(p["d"], p["temperature"], eta2)
    for rival in (rival for rival, loss in known.items() if loss < own):
        lower = f"These networks are short of the optimum, because {rival} has a lower loss"
        return Advice(f"{lower}: train for longer, or widen the encoder.", longer=True)
    return None


def _mean_loss(outcomes: Sequence[Outcome]) -> float:
    return fmean(outcome.values[POPULATION_LOSS] for outcome in outcomes)
