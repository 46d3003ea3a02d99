"""What it costs, in population loss, to train at a finite N."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from cltheory_service.results import Outcome
from cltheory_service.scaling.grouping import group
from cltheory_service.scaling.question import EXCESS_LOSS, POPULATION_LOSS
from cltheory_service.scaling.sample import Sample

REFERENCE = "reference_N"


def with_excess_loss(outcomes: Sequence[Outcome], free: Sequence[str] = ()) -> Iterator[Outcome]:
    """The trials below the largest N of their series, each less its own seed's loss at that N.

    One seed's trials share their initial weights and held-out samples, so most noise cancels.
    """
    for one in group(outcomes, ["N", *free], [POPULATION_LOSS]):
        if not (cells := Sample(one.outcomes, [POPULATION_LOSS]).cells(["N"])):
            continue
        (largest,) = max(cells)
        references = {o.trial.seed: o.values[POPULATION_LOSS] for o in cells[(largest,)]}
        for outcome in one.outcomes:
            if outcome.trial.parameters["N"] < largest:
                values = dict(outcome.values)
                if POPULATION_LOSS in values and outcome.trial.seed in references:
                    values[EXCESS_LOSS] = values[POPULATION_LOSS] - references[outcome.trial.seed]
                yield dataclasses.replace(outcome, values=values, context={REFERENCE: largest})


def bound_shape(outcome: Outcome) -> float:
    """N^-1/2, less its value at the reference. That falls faster than N^-1/2 does."""
    return float(outcome.trial.parameters["N"] ** -0.5 - outcome.context[REFERENCE] ** -0.5)
