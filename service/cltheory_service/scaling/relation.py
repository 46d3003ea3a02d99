"""One metric against another, across configurations."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np
from scipy import stats

from cltheory_core.parameter_names import referents
from cltheory_core.problems import refusal, suggest
from cltheory_service.collecting import grouped
from cltheory_service.results.outcome import Outcome, swept_in
from cltheory_service.results.quantity import Quantity, quantity, worked_out
from cltheory_service.results.vocabulary import Vocabulary
from cltheory_service.scaling.excess import with_excess_loss
from cltheory_service.scaling.grouping import analysers_behind, key, settings
from cltheory_service.scaling.query import Late, measuring
from cltheory_service.scaling.question import EXCESS_LOSS
from cltheory_service.scaling.sample import Sample, mean_of_all
from cltheory_service.scaling.schemas import (
    Correlation,
    Estimate,
    Relation,
    RelationPoint,
    RelationSeries,
)
from cltheory_service.scaling.seeds import Floats, Jackknife, mean_interval

_PERMUTATIONS = 9999


def relation(
    outcomes: Sequence[Outcome],
    metric: Quantity,
    against: Quantity,
    within: Sequence[str],
    names: Vocabulary,
    late: Late,
) -> Relation:
    """A series for each data set, way of measuring, and value of the parameters in `within`."""
    known = names.parameters
    if unknown := [name for name in within if name not in known]:
        fix = suggest(unknown[0], known, names.listed_by)
        raise refusal("within", f"{unknown[0]!r} is unknown", fix)
    metrics = [against, metric]
    analysers = analysers_behind(metrics)
    relevant, notes = measuring(outcomes, metrics)
    groups = defaultdict(list)
    if any(EXCESS_LOSS in one.metrics for one in metrics):
        relevant = [*with_excess_loss(relevant)]
    for outcome in worked_out(filter(late, relevant), metrics):
        parameters = outcome.trial.parameters
        held = {name for asked in within for name in referents(asked, parameters)}
        free = {name for name in parameters if name.partition(".")[0] != "dataset"} - held
        groups[key(settings(outcome, analysers), free)].append(outcome)
    series = [_series(members, metrics, analysers) for members in groups.values()]
    return Relation(
        metric=metric, against=against, series=series, notes=notes, swept=swept_in(outcomes)
    )


def _series(
    outcomes: Sequence[Outcome], metrics: Sequence[str], analysers: Sequence[str | None]
) -> RelationSeries:
    sample = Sample(outcomes, metrics)
    cells = list(grouped(sample.counted, lambda o: key(settings(o, analysers))).values())
    configs = [settings(outcome, analysers) for outcome in outcomes]
    names = dict.fromkeys(name for config in configs for name in config)
    varying = [n for n in names if len({repr(c[n]) for c in configs if n in c}) > 1]
    correlation = _correlation(cells, metrics, lambda outcome: outcome.values)
    notes = sample.caveats()
    if correlation is None:
        notes.append("no correlation: it needs 3 configurations that differ in both metrics")
    else:
        notes.append(
            f"the points differ in {', '.join(varying)}, which may drive both metrics; "
            "`within` holds a parameter fixed"
        )
        notes.append(
            "Pearson's interval covers noise at these configurations only; the p-value says "
            "whether so many could line up by chance"
        )
    return RelationSeries(
        fixed={
            n: configs[0][n] for n in names if n not in varying and all(n in c for c in configs)
        },
        varying=varying,
        points=[_point(cell, metrics, varying) for cell in cells],
        correlation=correlation,
        control_correlation=_correlation(cells, metrics, lambda outcome: outcome.control),
        excluded=sample.excluded,
        notes=notes,
        collapse=sample.collapse,
    )


def _point(
    cell: Sequence[Outcome], metrics: Sequence[str], varying: Sequence[str]
) -> RelationPoint:
    x, y = ([outcome.values[name] for outcome in cell] for name in metrics)
    control_x, control_y = (mean_of_all([o.control.get(name) for o in cell]) for name in metrics)
    parameters = cell[0].trial.parameters
    return RelationPoint(
        config={name: parameters[name] for name in varying if name in parameters},
        x=fmean(x),
        y=fmean(y),
        x_ci=mean_interval(x, quantity(metrics[0]).definition),
        y_ci=mean_interval(y, quantity(metrics[1]).definition),
        control_x=control_x,
        control_y=control_y,
        seeds=len(cell),
    )


def _correlation(
    cells: Sequence[Sequence[Outcome]],
    metrics: Sequence[str],
    values: Callable[[Outcome], dict[str, float]],
) -> Correlation | None:
    if len(cells) < 3 or any(n not in values(o) for cell in cells for o in cell for n in metrics):
        return None
    both = Jackknife(
        {o.trial.seed: values(o)[name] for o in cell} for name in metrics for cell in cells
    )
    x, y = np.split(both.rows, 2, axis=1)
    if math.isnan(pearson := _pearson(x[0], y[0])):
        return None
    fisher = np.array([_fisher(_pearson(*rows)) for rows in zip(x, y, strict=True)])
    ends, ranks = both.uncertain(fisher).interval(), (stats.rankdata(x[0]), stats.rankdata(y[0]))
    method = stats.PermutationMethod(_PERMUTATIONS, batch=500, rng=np.random.default_rng(0))
    spearman = stats.pearsonr(*ranks, method=method)
    return Correlation(
        pearson=Estimate(value=pearson, ci=ends and (math.tanh(ends[0]), math.tanh(ends[1]))),
        spearman=spearman.statistic,
        p_value=spearman.pvalue,
    )


def _pearson(x: Floats, y: Floats) -> float:
    if any(np.ptp(side) <= 1e-12 * np.abs(side).max() for side in (x, y)):
        return math.nan
    return float(np.corrcoef(x, y)[0, 1])


def _fisher(correlation: float) -> float:
    return float(np.arctanh(np.clip(correlation, -1 + 1e-12, 1 - 1e-12)))
