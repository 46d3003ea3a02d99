"""Where a parameter's optimum lies between the values that were tried, and how it moves."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from cltheory_service.collecting import grouped
from cltheory_service.scaling.best import is_clearly_worse
from cltheory_service.scaling.fit import NoFit, check_identifiable
from cltheory_service.scaling.question import Question
from cltheory_service.scaling.roots import PLACES, polynomial, root_interval
from cltheory_service.scaling.rows import place_name
from cltheory_service.scaling.schemas import Estimate, Interval, OptimumLaw, OptimumPoint
from cltheory_service.scaling.seeds import Floats, Jackknife

Profile = Mapping[float, Mapping[int, float]]
"""For each value of the parameter, each seed's score. Lower is better."""
_HIGHEST_DEGREE = 4


@dataclass(frozen=True)
class _Optimum:
    """In the parameter's logarithm."""

    place: float
    ci: Interval | None
    bias: float
    """How far the interpolation may have moved it."""
    scores: Sequence[Mapping[int, float]]
    pulls: Floats
    """How far it moves with the mean of each of those."""


def optimum_law(question: Question, profiles: Mapping[tuple[float, ...], Profile]) -> OptimumLaw:
    assert question.best is not None
    law, fitted = OptimumLaw(parameter=question.best.parameter), {}
    for at, profile in profiles.items():
        law.points.append(point := OptimumPoint(at=dict(zip(question.by, at, strict=True))))
        try:
            found = _optimum(profile)
        except NoFit as reason:
            point.withheld = str(reason)
            continue
        point.value = math.exp(found.place)
        point.ci = found.ci and (math.exp(found.ci[0]), math.exp(found.ci[1]))
        if question.fits(at):
            fitted[at] = found
    for why, points in grouped(law.points, lambda point: point.withheld).items():
        places = "; ".join(place_name(point.at) for point in points)
        law.notes += [f"no optimum at {places}: {why}"] if why else []
    try:
        _fit(law, question.by, fitted)
    except NoFit as reason:
        law.notes.append(f"no power law for the optimum: {reason}")
    return law


def _optimum(profile: Profile) -> _Optimum:
    """From a polynomial through the best value, its clearly worse neighbours, and the next two."""
    values = sorted(value for value in profile if value > 0)
    if len(values) < 3:
        raise NoFit("it takes three positive values")
    scores = [profile[value] for value in values]
    best = min(range(len(values)), key=lambda index: fmean(scores[index].values()))
    lone = min(map(len, scores)) < 2

    def bound(side: range, word: str) -> int:
        worse = (i for i in side if lone or is_clearly_worse(scores[i], scores[best], "minimize"))
        if (found := next(worse, None)) is None:
            more = (
                f"{word} values, or lower the noise of the criterion" if side else f"{word} values"
            )
            raise NoFit(f"no {word} value is clearly worse than the best; run {more}")
        return found

    left = bound(range(best - 1, -1, -1), "lower")
    right = bound(range(best + 1, len(values)), "higher")
    near = slice(max(left - 1, 0), right + 2)
    x, scores, (low, high) = np.log(values[near]), scores[near], np.log(values)[[left, right]]
    jackknife, inner = Jackknife(scores), (low <= x) & (x <= high)
    degree, at = min(len(x) - 1, _HIGHEST_DEGREE), np.linspace(low, high, PLACES)
    plain, rich = np.zeros((PLACES, len(x))), polynomial(x, degree, at, 1)
    plain[:, inner] = polynomial(x[inner], 2, at, 1)
    lowest = int(np.argmin(polynomial(x, degree, at) @ jackknife.means))
    if not (curvature := polynomial(x, degree, at, 2)[lowest] @ jackknife.means) > 0 or not (
        0 < lowest < PLACES - 1
    ):
        raise NoFit("the scores near the best have no one peak; run more seeds")
    place = at[lowest] - rich[lowest] @ jackknife.means / curvature
    ci = root_interval(jackknife, at, plain, rich)
    bias = abs(at[np.argmin(np.abs(plain @ jackknife.means))] - place)
    if len(x) == 3:  # Nothing shows how far from a parabola the curve is.
        ci, bias = ci and (low, high), (high - low) / 4
    return _Optimum(float(place), ci, float(bias), scores, -rich[lowest] / curvature)


def _fit(
    law: OptimumLaw, axes: Sequence[str], optima: Mapping[tuple[float, ...], _Optimum]
) -> None:
    """Least squares in logarithms. Its intervals add the most that interpolation could do."""
    if len(optima) <= len(axes):
        raise NoFit(f"it needs {len(axes) + 1} optima, and there are {len(optima)}")
    design = np.column_stack([np.ones(len(optima)), np.log([*optima])])
    check_identifiable(axes, design)
    found, solve = [*optima.values()], np.linalg.pinv(design)
    places = np.array([one.place for one in found])
    jackknife = Jackknife(cell for one in found for cell in one.scores)
    law.prefactor = math.exp(min(solve[0] @ places, 700))
    for axis, weights in zip(axes, solve[1:], strict=True):
        pulls = np.concatenate([w * one.pulls for w, one in zip(weights, found, strict=True)])
        moves = (jackknife.rows - jackknife.means) @ pulls
        exponent, bias = weights @ places, np.abs(weights) @ [one.bias for one in found]
        ends = jackknife.uncertain(exponent + moves).interval()
        law.exponents[axis] = Estimate(value=exponent, ci=ends and (ends[0] - bias, ends[1] + bias))
    lines = design @ solve @ places
    if any(o.ci and not o.ci[0] <= line <= o.ci[1] for o, line in zip(found, lines, strict=True)):
        law.notes.append("the power law misses an optimum's interval, so is only an average slope")
    law.notes += jackknife.notes
