"""Answering a scaling query from stored results."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import TypeAlias

from cltheory_core.analysers.selection import metric_named
from cltheory_core.metrics import Law
from cltheory_core.problems import InvalidInput, Problem
from cltheory_service.results import Outcome
from cltheory_service.scaling.answers import Fit, Scaling, ScalingPoint, Series, Theory
from cltheory_service.scaling.fit import fit_power_law, mean_interval
from cltheory_service.scaling.grouping import Group, group
from cltheory_service.store.records import OPEN

SCALING_AXES = ("d", "N")
_Cells: TypeAlias = Mapping[tuple[float, ...], Sequence[Outcome]]


def scaling(outcomes: Sequence[Outcome], metric: str, by: Sequence[str]) -> Scaling:
    """Raises `InvalidInput` for an unknown metric or axis."""
    definition, analyser = metric_named(metric)
    if not by or len(set(by) & set(SCALING_AXES)) < len(by):
        raise InvalidInput(Problem("by", f"{','.join(by)!r} is not allowed", "use d, N or d,N"))
    law = definition.law if definition.name == metric else None  # A variant has its own setting.
    relevant = [o for o in outcomes if analyser is None or analyser in o.trial.analysers]
    notes = [] if outcomes else ["no trial matches this query"]
    if skipped := len(outcomes) - len(relevant):
        notes.append(f"{skipped} of the trials do not run the {analyser} analyser")
    series = [_series(one, metric, by, law) for one in group(relevant, by, analyser)]
    return Scaling(metric=metric, by=list(by), series=series, notes=notes)


def _series(one: Group, metric: str, by: Sequence[str], law: Law | None) -> Series:
    def status(outcome: Outcome) -> str:
        if outcome.trial.state != "finished":
            return outcome.trial.state
        return "counted" if metric in outcome.values else "unmeasured"

    # The same training in two sweeps is one observation. Its earliest usable copy stands for it.
    distinct: dict[str, Outcome] = {}
    for outcome in sorted(one.outcomes, key=lambda outcome: status(outcome) != "counted"):
        distinct.setdefault(outcome.trial.fingerprint, outcome)
    found: dict[tuple[float, ...], list[Outcome]] = defaultdict(list)
    for outcome in distinct.values():
        if status(outcome) == "counted":
            found[tuple(outcome.trial.parameters[axis] for axis in by)].append(outcome)
    cells = dict(sorted(found.items()))
    excluded = {"diverged": 0, **Counter(map(status, distinct.values()))}
    excluded.pop("counted", None)
    fit, notes = _fit(by, cells, lambda outcome: outcome.values.get(metric))
    points = [_point(cell, metric, (*by, *one.tied), law) for cell in cells.values()]
    if fit and any(point.ci and point.ci[0] <= 0 <= point.ci[1] for point in points):
        notes.append("some means cannot be told from zero, so their logarithms are unreliable")
    return Series(
        fixed=one.fixed,
        points=points,
        fit=fit,
        control_fit=_control_fit(by, cells, metric),
        theory=None if law is None else _theory(law, by, cells, one.tied),
        excluded=excluded,
        notes=notes + _caveats(one, excluded, repeats=len(one.outcomes) - len(distinct)),
    )


def _fit(
    by: Sequence[str], cells: _Cells, value: Callable[[Outcome], float | None]
) -> tuple[Fit | None, list[str]]:
    values = {
        at: {o.trial.seed: found for o in cell if (found := value(o)) is not None}
        for at, cell in cells.items()
    }
    return fit_power_law(by, values) if all(values.values()) else (None, [])


def _control_fit(by: Sequence[str], cells: _Cells, metric: str) -> Fit | None:
    """It has no notes of its own, so it is not given for controls that scatter about zero."""
    controls = [o.control[metric] for cell in cells.values() for o in cell if metric in o.control]
    if controls and min(controls) <= 0 <= max(controls):
        return None
    return _fit(by, cells, lambda outcome: outcome.control.get(metric))[0]


def _point(
    cell: Sequence[Outcome], metric: str, coordinates: Sequence[str], law: Law | None
) -> ScalingPoint:
    values = [outcome.values[metric] for outcome in cell]
    return ScalingPoint(
        **{name: cell[0].trial.parameters[name] for name in coordinates},
        mean=fmean(values),
        ci=mean_interval(values),
        seeds=len(values),
        control=_mean_of_all([outcome.control.get(metric) for outcome in cell]),
        theory=law and _mean_of_all([_predicted(law, outcome) for outcome in cell]),
    )


def _mean_of_all(values: Sequence[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if len(present) == len(values) else None


def _predicted(law: Law, outcome: Outcome) -> float | None:
    if law.at_dimension is not None:
        return law.at_dimension(outcome.trial.parameters["d"])
    return outcome.values.get(law.given_by) if law.given_by else None


def _theory(law: Law, by: Sequence[str], cells: _Cells, tied: Sequence[str]) -> Theory:
    # A law in d alone holds whatever else moves. A rate says nothing once other things move too.
    exact = law.at_dimension is not None
    named = [axis for axis in by if axis in law.exponents and (exact or not tied)]
    on_grid = _fit(by, cells, lambda outcome: _predicted(law, outcome))[0] if exact else None
    return Theory(
        statement=law.statement,
        exponents={axis: law.exponents[axis] for axis in named},
        exponents_on_grid={a: on_grid.exponents[a].value for a in named} if on_grid else {},
    )


def _caveats(one: Group, excluded: Mapping[str, int], repeats: int) -> list[str]:
    notes = list(dict.fromkeys(note for o in one.outcomes for note in o.trial.cautions))
    if one.tied:
        notes.append(f"the spec ties {', '.join(one.tied)} to the axes, so the fit includes that")
    if waiting := sum(excluded.get(state, 0) for state in OPEN):
        notes.append(f"provisional: {waiting} of its trials have yet to end")
    if excluded["diverged"]:
        notes.append(f"{excluded['diverged']} of its trials diverged, and are left out")
    if excluded.get("unmeasured"):
        notes.append(
            f"{excluded['unmeasured']} of its trials have no such value at this step and layer; "
            "a trial's notes give the reason for any value that is withheld"
        )
    if repeats:
        notes.append(f"{repeats} trials repeat others of the same fingerprint, and count once")
    return notes
