"""Is one method better than another, and how does the gap move along an axis?"""

import itertools
import math
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from cltheory_core.metrics import Goal, Metric
from cltheory_core.problems import refusal
from cltheory_service.results.outcome import Outcome, swept_in
from cltheory_service.results.vocabulary import Vocabulary
from cltheory_service.scaling.fit import fit_power_law
from cltheory_service.scaling.pairing import SWEEP, Contrast, Pair, difference, pairs, seed_values
from cltheory_service.scaling.query import Late
from cltheory_service.scaling.question import read_question
from cltheory_service.scaling.roots import PLACES, polynomial, root_interval
from cltheory_service.scaling.sample import Sample
from cltheory_service.scaling.scales import scale_setters
from cltheory_service.scaling.schemas import (
    Choice,
    Comparison,
    ComparisonPoint,
    ComparisonSeries,
    Crossing,
    Estimate,
)
from cltheory_service.scaling.seeds import Cells, Floats, Jackknife, one_sign
from cltheory_service.scaling.series import series


def read_contrast(
    metric: str,
    between: str,
    baseline: object,
    by: str,
    *,
    ranges: Sequence[str] = (),
    best_over: str | None = None,
    best_by: str | None = None,
    goal: Goal | None = None,
    names: Vocabulary | None = None,
) -> Contrast:
    """From the options as a query writes them. Raises `InvalidInput`."""
    names = names or Vocabulary()
    question = read_question(
        metric, by, ranges=ranges, best_over=best_over, best_by=best_by, goal=goal, names=names
    )
    if question.by[1:] or question.by[0] in ComparisonPoint.model_fields:
        raise refusal("by", f"{by!r} is not allowed", "compare along one axis, such as N")
    if between != SWEEP:
        between = names.parameter(between, "between", numeric=False)
    if between in (*question.by, question.best and question.best.parameter):
        raise refusal("between", "is also in `by` or `best_over`", "choose another parameter")
    return Contrast(question, between, baseline)


def compare(
    outcomes: Sequence[Outcome], contrast: Contrast, late: Late | None = None
) -> Comparison:
    """Raises `InvalidInput`."""
    question, (found, notes) = contrast.question, pairs(outcomes, contrast, late)
    return Comparison(
        metric=question.metric,
        between=contrast.between,
        baseline=found[0].baseline.value if found else contrast.baseline,
        by=question.by[0],
        best_over=question.best and Choice(**question.best._asdict()),
        series=[_series(pair, contrast) for pair in found],
        notes=notes,
        swept=sorted({*swept_in(outcomes), contrast.between}),
    )


def _series(pair: Pair, contrast: Contrast) -> ComparisonSeries:
    question, sides = contrast.question, (pair.own, pair.baseline)
    metric, (axis,) = question.metric, question.by
    cells = [Sample(side.group.outcomes, [metric]).cells([side.keys[axis]]) for side in sides]
    shared = sorted(cells[0].keys() & cells[1].keys())
    ours, theirs = ({at: seed_values(side[at], metric) for at in shared} for side in cells)
    points = []
    for at in shared:
        gap = difference(ours[at], theirs[at], metric.definition)
        before = [seed_values(side[at], metric, trained=False).values() for side in cells]
        control = fmean(before[0]) - fmean(before[1]) if all(before) else None
        found = {"difference": gap.value, "ci": gap.interval(), "seeds": gap.seeds}
        points.append(ComparisonPoint.model_validate({axis: at[0], **found, "control": control}))
    own, baseline = (series(side.group, question, side.keys) for side in sides)
    fitted = [{at: side[at] for at in shared if question.fits(at)} for side in (ours, theirs)]
    exponent, notes = _exponent_difference(axis, fitted, metric.definition)
    asked = {contrast.between: pair.own.value}
    answer = ComparisonSeries(
        fixed=asked | own.fixed | asked,
        differs=pair.differs,
        points=points,
        exponent_difference=exponent,
        change=None,
        crossings=[],
        own=own,
        baseline=baseline,
        notes=[*cautions(pair, contrast), *notes],
    )
    if len(shared) < len(cells[0].keys() | cells[1].keys()):
        answer.notes.append(f"values of {axis} that only one side has are left out")
    if any(ours[at].keys() != theirs[at].keys() for at in shared):
        answer.notes.append("the two sides have different seeds, so are not fully paired")
    if shared[1:] and not metric.definition.is_pass_rate:
        jackknife = Jackknife([*ours.values(), *theirs.values()])
        gaps = np.hstack([np.eye(len(shared)), -np.eye(len(shared))])
        answer.change = jackknife.uncertain(jackknife.rows @ (gaps[-1] - gaps[0])).estimate()
        answer.crossings = [*_crossings(np.array(shared, dtype=float)[:, 0], jackknife, gaps)]
    both = {*own.notes} & {*baseline.notes}
    answer.notes += own.notes + [f"in the baseline, {n}" for n in baseline.notes if n not in both]
    answer.notes = [*dict.fromkeys(answer.notes)]
    return answer


def scale_clash(pair: Pair, contrast: Contrast) -> str | None:
    """Why the two sides' values say nothing of which is better, if they do not."""
    metric, sides = contrast.question.metric, (pair.own, pair.baseline)
    setting = scale_setters(metric, (side.group.outcomes[0].trial.parameters for side in sides))
    clashing = " and ".join(n for n in (contrast.between, *pair.differs) if n in setting)
    return f"{metric} is on different scales across {clashing}" if clashing else None


def cautions(pair: Pair, contrast: Contrast) -> Iterator[str]:
    if clash := scale_clash(pair, contrast):
        yield f"{clash}, so its difference does not say which is better"
    if pair.differs:
        values = {n: ["none" if v is None else v for v in both] for n, both in pair.differs.items()}
        words = ", ".join(f"{name} ({a} against {b})" for name, (a, b) in values.items())
        yield f"the two sides also differ in {words}"


def _exponent_difference(
    axis: str, sides: Sequence[Cells], metric: Metric
) -> tuple[Estimate | None, list[str]]:
    for fit, notes in (fit_power_law([axis], cells, metric) for cells in sides):
        if fit is None:
            return None, [f"no difference of exponents, because one side has {notes[0]}"]
    design = np.column_stack([np.ones(len(sides[0])), np.log([*sides[0]])])
    slope, jackknife = np.linalg.pinv(design)[1], Jackknife(c for s in sides for c in s.values())
    rows = jackknife.rows if all(map(one_sign, jackknife.rows.T)) else jackknife.rows[:1]
    return jackknife.uncertain(np.log(np.abs(rows)) @ [*slope, *-slope]).estimate(), []


def _crossings(places: Floats, jackknife: Jackknife, gaps: Floats) -> Iterator[Crossing]:
    """Between each point at which one side is clearly ahead, and the next at which the other is."""
    there, back = (np.log, math.exp) if places[0] > 0 else (np.asarray, float)
    x, signs = there(places), [jackknife.uncertain(jackknife.rows @ gap).sign() for gap in gaps]
    for left, right in itertools.pairwise(np.flatnonzero(signs)):
        if (sign := signs[right]) == signs[left]:
            continue
        at, near = np.linspace(x[left], x[right], PLACES), slice(max(left - 1, 0), right + 2)
        plain = sign * np.column_stack([np.interp(at, x, column) for column in gaps.T])
        rich = sign * polynomial(x[near], min(len(x[near]) - 1, 3), at) @ gaps[near]
        # Two points do not show how the curve bends between them.
        ends = root_interval(jackknife, at, plain, rich) if len(x) > 2 else None
        low, high = ends or at[[0, -1]]
        root = np.clip(at[np.argmin(np.abs(rich @ jackknife.means))], low, high)
        yield Crossing(value=back(root), ci=(back(low), back(high)), rising=sign > 0)
