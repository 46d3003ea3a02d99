"""One series of a scaling answer: its points, its fits, and the theory beside them."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from cltheory_core.configuration.analysers import metric_named
from cltheory_core.metrics import Law, Layer, on_layer, split_layer
from cltheory_service.results.select import Outcome
from cltheory_service.scaling.excess import bound_shape
from cltheory_service.scaling.fit import FloorLaw, NoFit, PowerLaw, fit_power_law, local_slopes
from cltheory_service.scaling.grouping import Group
from cltheory_service.scaling.question import EXCESS_LOSS, Question
from cltheory_service.scaling.sample import Sample, TrialsByCell, by_seed, mean_of_all
from cltheory_service.scaling.schemas import (
    Fit,
    LocalSlope,
    Prediction,
    ScalingPoint,
    Series,
    Theory,
)
from cltheory_service.scaling.seeds import Cells, mean_interval


def series(one: Group, question: Question, keys: Mapping[str, str]) -> Series:
    """`keys` gives the stored name of each parameter that the question names."""
    metric, by = question.metric, question.by
    law = law_of(metric, one.outcomes[0].layer)
    exact = _exact(metric, law)
    sample = Sample(one.outcomes, [metric])
    cells = sample.cells([keys[axis] for axis in by])
    fitted = {at: cell for at, cell in cells.items() if question.fits(at)}
    values = by_seed(fitted, lambda outcome: outcome.values[metric]) or {}
    shown = {**keys, **{name: name for name in one.tied}}
    points = [_point(cell, metric, shown, law, at in fitted) for at, cell in cells.items()]
    fit, notes = fit_power_law(by, values)
    if fit and any(p.in_fit and p.ci and p.ci[0] <= 0 <= p.ci[1] for p in points):
        notes.append("some means cannot be told from zero, so their logarithms are unreliable")
    if any(min(at) <= 0 for at in cells):
        notes.append("a point at 0 has no logarithm, and is left out of the fit")
    answer = Series(
        fixed=one.fixed,
        points=points,
        fit=fit,
        control_fit=_control_fit(by, fitted, metric),
        local_slopes=_local_slopes(by, cells, metric, law, exact),
        theory=law and _theory(law, by, one.tied, exact and by_seed(fitted, exact)),
        excluded=sample.excluded,
        notes=notes,
        why_no_fit=None if fit else notes[0],
        collapse=sample.collapse,
    )
    if question.floor or (question.predictions and fit):
        _extend(answer, question, values, law)
    answer.notes += sample.caveats(one.tied)
    return answer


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
    cell: Sequence[Outcome], metric: str, shown: Mapping[str, str], law: Law | None, in_fit: bool
) -> ScalingPoint:
    values = [outcome.values[metric] for outcome in cell]
    return ScalingPoint(
        **{name: cell[0].trial.parameters[key] for name, key in shown.items()},
        mean=fmean(values),
        ci=mean_interval(values),
        seeds=len(values),
        control=mean_of_all([outcome.control.get(metric) for outcome in cell]),
        theory=law and mean_of_all([_predicted(law, outcome) for outcome in cell]),
        in_fit=in_fit,
    )


def _control_fit(by: Sequence[str], cells: TrialsByCell, metric: str) -> Fit | None:
    """It has no notes of its own, so it is not given for controls that scatter about zero."""
    controls = by_seed(cells, lambda outcome: outcome.control.get(metric))
    values = [value for cell in (controls or {}).values() for value in cell.values()]
    if not controls or min(values) <= 0 <= max(values):
        return None
    return fit_power_law(by, controls)[0]


def _local_slopes(
    by: Sequence[str],
    cells: TrialsByCell,
    metric: str,
    law: Law | None,
    exact: Callable[[Outcome], float | None] | None,
) -> list[LocalSlope]:
    def slopes(value: Callable[[Outcome], float | None]) -> dict[str, LocalSlope]:
        positive = {at: cell for at, cell in cells.items() if min(at) > 0}
        found = local_slopes(by, by_seed(positive, value) or {})
        return {repr((slope.axis, slope.between, slope.at)): slope for slope in found}

    measured, expected = slopes(lambda o: o.values[metric]), slopes(exact) if exact else {}
    for place, slope in measured.items():
        if place in expected and law and slope.axis in law.exponents:
            slope.theory = expected[place].value
    return list(measured.values())


def _theory(law: Law, by: Sequence[str], tied: Sequence[str], exact: Cells | None) -> Theory:
    # A law in d alone holds whatever else moves. A rate says nothing once other things move too.
    named = [axis for axis in by if axis in law.exponents and (law.at_dimension or not tied)]
    on_grid = fit_power_law(by, exact)[0] if exact else None
    return Theory(
        statement=law.statement,
        exponents={axis: law.exponents[axis] for axis in named},
        exponents_on_grid={a: on_grid.exponents[a].value for a in named} if on_grid else {},
    )


def _extend(answer: Series, question: Question, values: Cells, law: Law | None) -> None:
    """Add the fit with a floor, and the predictions."""
    try:
        curve = FloorLaw(values) if question.floor else PowerLaw(question.by, values)
    except NoFit as reason:
        answer.notes.append(f"no fit with a floor: {reason}")
        return
    if isinstance(curve, FloorLaw):
        answer.floor_fit = curve.describe()
        answer.notes += curve.notes
    for place in question.predictions:
        at, estimate = dict(zip(question.by, place, strict=True)), curve.predict(place)
        d = (answer.fixed | at).get("d", 0)
        exact = law.at_dimension if law and 2 <= d <= 65536 and d % 1 == 0 else None
        known = exact(int(d)) if exact else None
        answer.predictions.append(
            Prediction(at=at, mean=estimate.value, ci=estimate.ci, theory=known)
        )
    asked = zip(zip(*question.predictions, strict=True), zip(*values, strict=True), strict=False)
    if any(min(own) < min(fitted) or max(own) > max(fitted) for own, fitted in asked):
        answer.notes.append(
            "a prediction lies beyond the fitted points: its interval covers seed noise, and "
            "not the chance that the curve bends"
        )


def law_of(metric: str, selected: Layer | None = None) -> Law | None:
    """`selected` is the layer that a query chose. A variant has its own setting, so has no law.

    The features' width is not d. So away from its own layer a law has no curve in d and no
    exponents, and keeps only the null or bound that was measured beside the value.
    """
    (name, named), (definition, _) = split_layer(metric), metric_named(metric)
    law, layer = definition.law, named or selected or definition.layer
    if law is None or name != definition.name:
        return None
    if layer == definition.layer:
        return law
    if (beside := definition.reference) is None:
        return None
    return Law(f"{law.statement}, at the width of the {layer}", given_by=on_layer(beside, named))
