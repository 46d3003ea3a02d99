"""What it costs, in population loss, to train at a finite N."""

import dataclasses
from collections.abc import Iterator, Sequence

from cltheory_core.parameter_names import ALIASES
from cltheory_core.training_options import LENGTHS
from cltheory_service.results.matching import is_number
from cltheory_service.results.outcome import Outcome
from cltheory_service.results.quantity import Quantity
from cltheory_service.scaling.grouping import group
from cltheory_service.scaling.question import EXCESS_LOSS, POPULATION_LOSS
from cltheory_service.scaling.sample import Sample

REFERENCE = "reference_N"
_OF_THE_OPTIMISER = {"optimiser", "learning_rate", "momentum", "nesterov", "warmup", "schedule"}
_ONLY_THE_TRAINING = {"N", "steps", *LENGTHS, "log_points", *_OF_THE_OPTIMISER}


def is_late(name: str, *metrics: Quantity) -> bool:
    """Whether a filter on this name must wait, so as not to hide an excess loss's reference."""
    return ALIASES.get(name, name) == "N" and any(EXCESS_LOSS in one.metrics for one in metrics)


def with_excess_loss(outcomes: Sequence[Outcome], free: Sequence[str] = ()) -> Iterator[Outcome]:
    """The trials below the largest N of their series, each less its own seed's loss at that N.

    One seed's trials share their initial weights and held-out samples, so most noise cancels.
    """
    sized = [o for o in outcomes if is_number(n := o.trial.parameters.get("N", 0)) and n > 0]
    for one in group(sized, ["N", *free], [POPULATION_LOSS]):
        sample = Sample(one.outcomes, [POPULATION_LOSS])
        if not (cells := sample.cells(["N"])):
            continue
        (largest,) = max(cells)
        references = {outcome.trial.seed: outcome for outcome in cells[(largest,)]}
        planned, notes = sum(o.trial.parameters["N"] >= largest for o in sample.distinct), []
        if lost := planned - len(references):
            notes = [
                f"{lost} trials at N = {largest} or above have no loss to serve as a reference"
            ]
        for outcome in (o for o in one.outcomes if o.trial.parameters["N"] < largest):
            values, own = dict(outcome.values), [*outcome.notes, *notes]
            reference = references.get(outcome.trial.seed)
            if reference and (other := _other_loss(outcome, reference)):
                own.append(f"a trial and its reference differ in {other}, so have different losses")
            elif reference and POPULATION_LOSS in values:
                values[EXCESS_LOSS] = values[POPULATION_LOSS] - reference.values[POPULATION_LOSS]
            context = {REFERENCE: largest}
            yield dataclasses.replace(outcome, values=values, context=context, notes=tuple(own))


def _other_loss(outcome: Outcome, reference: Outcome) -> str:
    ours, theirs = outcome.trial.parameters, reference.trial.parameters
    return ", ".join(n for n in ours if n not in _ONLY_THE_TRAINING and ours[n] != theirs.get(n))


def bound_shape(outcome: Outcome) -> float:
    """N^-1/2, less its value at the reference. That falls faster than N^-1/2 does."""
    return float(outcome.trial.parameters["N"] ** -0.5 - outcome.context[REFERENCE] ** -0.5)
