"""One series of a scaling answer: its points, its fits, and the theory beside them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Literal

from cltheory_core.metrics import Law, Layer, Metric, on_layer, on_second_tower, split_layer
from cltheory_service.collecting import grouped
from cltheory_service.results.outcome import Outcome
from cltheory_service.results.quantity import Quantity, quantity
from cltheory_service.scaling.excess import bound_shape
from cltheory_service.scaling.fit import NoFit, fit_power_law, local_slopes
from cltheory_service.scaling.floor import FloorLaw
from cltheory_service.scaling.grouping import Group
from cltheory_service.scaling.optimum import optimum_law
from cltheory_service.scaling.prediction import predict
from cltheory_service.scaling.question import EXCESS_LOSS, Question
from cltheory_service.scaling.rows import place_name
from cltheory_service.scaling.sample import Sample, TrialsByCell, by_seed, mean_of_all
from cltheory_service.scaling.schemas import (
    Estimate,
    Fit,
    LocalSlope,
    Prediction,
    ScalingPoint,
    Series,
    Theory,
)
from cltheory_service.scaling.seeds import Cells, mean_interval

HELD_FIXED = {
    "steps": "steps are held fixed, so a larger N also sees more samples",
    "samples": "samples seen are held fixed, so a larger N takes fewer steps",
    "neither": "both the steps and the samples seen change with N",
}


def series(one: Group, question: Question, keys: Mapping[str, str]) -> Series:
    """`keys` gives the stored name of each parameter that the question names."""
    metric, by = question.metric, question.by
    imported = one.outcomes[0].sweep.imported
    law = None if imported else law_of(metric, one.outcomes[0].layer)
    exact, definition = _exact(metric, law), metric.definition
    sample = Sample(one.outcomes, [metric])
    cells = sample.cells([keys[axis] for axis in by])
    fitted = {at: cell for at, cell in cells.items() if question.fits(at)}
    values = by_seed(fitted, lambda outcome: outcome.values[metric]) or {}
    shown = {**keys, **{name: name for name in one.tied}}
    points = [
        _point(cell, metric, definition, shown, law, at in fitted) for at, cell in cells.items()
    ]
    fit, notes = fit_power_law(by, values, definition)
    if fit and any(p.in_fit and p.ci and p.ci[0] <= 0 <= p.ci[1] for p in points):
        notes.append("some means cannot be told from zero, so their logarithms are unreliable")
    if any(min(at) <= 0 for at in cells):
        notes.append("a point at or below 0 has no logarithm, and is left out of the fit")
    answer = Series(
        fixed=one.fixed,
        points=points,
        fit=fit,
        control_fit=_control_fit(by, fitted, metric, definition),
        local_slopes=_local_slopes(by, cells, metric, law, exact),
        theory=law and _theory(law, by, one.moving, exact and by_seed(fitted, exact), definition),
        held_fixed=held_fixed(cells, by.index("N")) if "N" in by and not imported else None,
        excluded=sample.excluded,
        notes=notes,
        why_no_fit=None if fit else notes[0],
        collapse=sample.collapse,
    )
    if question.best and any(cell[0].profile for cell in cells.values()):
        profiles = {at: cell[0].profile for at, cell in cells.items()}
        answer.optimum = optimum_law(question, profiles)
    _extend(answer, question, values, law, definition)
    answer.notes += [HELD_FIXED[answer.held_fixed]] if answer.held_fixed else []
    answer.notes = [*dict.fromkeys([*answer.notes, *sample.caveats(one.moving)])]
    return answer


def held_fixed(cells: TrialsByCell, axis: int) -> Literal["steps", "samples", "neither"] | None:
    """Along N. Samples are equal if they are so to within a batch."""
    lines = grouped(cells, lambda at: at[:axis] + at[axis + 1 :]).values()
    lengths = [[(at[axis], cells[at][0].step or 0) for at in line] for line in lines if line[1:]]
    if not any(steps for line in lengths for _, steps in line):
        return None
    if all(len({steps for _, steps in line}) == 1 for line in lengths):
        return "steps"
    seen = (([n * steps for n, steps in line], max(line)[0]) for line in lengths)
    return "samples" if all(max(s) - min(s) <= batch for s, batch in seen) else "neither"


def _exact(metric: str, law: Law | None) -> Callable[[Outcome], float | None] | None:
    """The law's curve, up to a factor, where it is more than a bare rate."""
    if metric == EXCESS_LOSS:
        return bound_shape
    return (lambda outcome: _predicted(law, outcome)) if law and law.at_dimension else None


def _predicted(law: Law, outcome: Outcome) -> float | None:
    if law.at_dimension is not None:
        return law.at_dimension(outcome.trial.parameters["d"])
    return outcome.values.get(law.given_by) if law.given_by else None


def _point(
    cell: Sequence[Outcome],
    metric: str,
    definition: Metric,
    shown: Mapping[str, str],
    law: Law | None,
    in_fit: bool,
) -> ScalingPoint:
    values = [outcome.values[metric] for outcome in cell]
    flags = [outcome.converged for outcome in cell]
    return ScalingPoint(
        **{name: cell[0].trial.parameters[key] for name, key in shown.items()},
        mean=fmean(values),
        ci=mean_interval(values, definition),
        seeds=len(values),
        control=mean_of_all([outcome.control.get(metric) for outcome in cell]),
        theory=law and mean_of_all([_predicted(law, outcome) for outcome in cell]),
        in_fit=in_fit,
        converged=None if None in flags else flags.count(True),
        ties=[*cell[0].ties],
    )


def _control_fit(
    by: Sequence[str], cells: TrialsByCell, metric: str, definition: Metric
) -> Fit | None:
    """It has no notes of its own, so it is not given for controls that scatter about zero."""
    controls = by_seed(cells, lambda outcome: outcome.control.get(metric))
    values = [value for cell in (controls or {}).values() for value in cell.values()]
    if not controls or min(values) <= 0 <= max(values):
        return None
    return fit_power_law(by, controls, definition)[0]


def _local_slopes(
    by: Sequence[str],
    cells: TrialsByCell,
    metric: Quantity,
    law: Law | None,
    exact: Callable[[Outcome], float | None] | None,
) -> list[LocalSlope]:
    def slopes(value: Callable[[Outcome], float | None]) -> dict[str, LocalSlope]:
        positive = {at: cell for at, cell in cells.items() if min(at) > 0}
        found = local_slopes(by, by_seed(positive, value) or {}, metric.definition)
        return {repr((slope.axis, slope.between, slope.at)): slope for slope in found}

    measured, expected = slopes(lambda o: o.values[metric]), slopes(exact) if exact else {}
    for place, slope in measured.items():
        if place in expected and law and slope.axis in law.exponents:
            slope.theory = expected[place].value
    return list(measured.values())


def _theory(
    law: Law, by: Sequence[str], tied: Sequence[str], exact: Cells | None, metric: Metric
) -> Theory:
    # A law in d alone holds whatever else moves. A rate says nothing once other things move too.
    named = [axis for axis in by if axis in law.exponents and (law.at_dimension or not tied)]
    on_grid = fit_power_law(by, exact, metric)[0] if exact else None
    return Theory(
        statement=law.statement,
        exponents={axis: law.exponents[axis] for axis in named},
        exponents_on_grid={a: on_grid.exponents[a].value for a in named} if on_grid else {},
    )


def _extend(
    answer: Series, question: Question, values: Cells, law: Law | None, metric: Metric
) -> None:
    """Add the fit with a floor, and the predictions."""
    floor = None
    try:
        if question.floor:
            answer.floor_fit = (floor := FloorLaw(values, metric)).describe()
            answer.notes += floor.notes
    except NoFit as reason:
        answer.notes.append(f"no fit with a floor: {reason}")
    for place in question.predictions:
        at = dict(zip(question.by, place, strict=True))
        d = (answer.fixed | at).get("d", 0)
        exact = law.at_dimension if law and 2 <= d <= 65536 and d % 1 == 0 else None
        found = Prediction(at=at, mean=None, ci=None, theory=exact(int(d)) if exact else None)
        try:
            estimate = predict(question.by, values, metric, place)
            estimate = _with_floor(estimate, floor.predict(place), metric) if floor else estimate
            found.mean, found.ci = estimate.value, estimate.ci
        except NoFit as reason:
            found.withheld = str(reason)
            answer.notes.append(f"no prediction at {place_name(at)}: {reason}")
        answer.predictions.append(found)


def _with_floor(local: Estimate, floor: Estimate, metric: Metric) -> Estimate:
    """The floor's value, with an interval that covers if either does."""
    low, high = metric.range
    if not low <= floor.value <= high:
        return local
    ends = [floor.value, *(local.ci or ()), *(floor.ci or ())]
    return Estimate(value=floor.value, ci=(max(min(ends), low), min(max(ends), high)))


def law_of(metric: str, selected: Layer | None = None) -> Law | None:
    """`selected` is the layer that a query chose. A variant has its own setting, so has no law.

    The features' width is not d. So away from its own layer a law has no curve in d and no
    exponents, and keeps only the null or bound that was measured beside the value.
    """
    (name, named), definition = split_layer(metric), quantity(metric).definition
    if name == on_second_tower(definition.name):
        first = law_of(on_layer(definition.name, named), selected)
        return first and replace(first, given_by=first.given_by and on_second_tower(first.given_by))
    law, layer = definition.law, named or selected or definition.layer
    if law is None or name != definition.name:
        return None
    if layer == definition.layer:
        return law
    if (beside := definition.reference) is None:
        return None
    return Law(f"{law.statement}, at the width of the {layer}", given_by=on_layer(beside, named))
