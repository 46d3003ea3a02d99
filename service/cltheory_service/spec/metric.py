"""A spec's metric: whether it can be optimised, and where early termination judges it."""

import itertools
from collections.abc import Iterator, Sequence

from cltheory_core.analysers.base import Analyser
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import on_second_tower, on_split
from cltheory_core.problems import InvalidInput, refusal
from cltheory_core.training.trainer import logged_steps
from cltheory_service.collecting import distinct_values
from cltheory_service.results.outcome import CONTROL
from cltheory_service.results.quantity import Quantity, quantity
from cltheory_service.scaling.question import EXCESS_LOSS
from cltheory_service.scaling.scales import check_one_scale
from cltheory_service.spec.model import EarlyTermination, Spec


def check_aim(
    spec: Spec, analysers: Sequence[Analyser], configs: Sequence[TrialConfig]
) -> list[str]:
    """Gives warnings, and raises `InvalidInput`."""
    users = ["bayes"] * (spec.method == "bayes") + ["early_terminate"] * bool(spec.early_terminate)
    if (aim := spec.metric) is None:
        if users:
            fix = "add one, as in metric: {name: uniformity_gap, goal: minimize}"
            raise refusal("metric", f"is missing, and {users[0]} needs it", fix)
        return []
    asked = quantity(aim.name, "metric.name")
    metric, measuring = asked.definition, analysers_of(asked, "metric.name", analysers, configs)
    analyser = next(filter(None, measuring), None)
    warnings = []
    if metric.goal and metric.goal != aim.goal:
        warnings.append(f"metric.goal: is {aim.goal}, though one would usually {metric.goal} it")
    if not users and aim.target is None:
        try:
            if spec.method == "random":  # It can run, but would end without a ranking.
                _check_scale(aim.name, configs)
        except InvalidInput as error:
            warnings.append(str(error))
        return warnings
    if asked.expression and any(name.startswith(CONTROL) for name in asked.expression.names):
        raise refusal("metric.name", f"{aim.name} cannot be optimised", "leave the control out")
    for one, its in zip(asked.metrics, measuring, strict=True):
        _check_optimisable(one, its, configs)
    if spec.early_terminate and not any(rungs(spec, analysers, config) for config in configs):
        fix = "lower min_iter, or " + ("add analyse_at" if analyser else "raise log_points")
        cause = f"no rung comes before the last logged value of {aim.name}"
        raise refusal("early_terminate", cause, fix)
    validated = analyser and analyser.validation and all(map(analyser.has_validation_data, configs))
    if users and metric.goal and validated and ":" not in aim.name:
        validation = asked.variant(lambda name: on_split(name, "validation"))
        warnings.append(
            f"metric.name: choosing by {aim.name} flatters the winner's value of it; "
            f"choose by {validation}, and report {aim.name}"
        )
    _check_scale(aim.name, configs)
    return warnings


def _check_scale(metric: str, configs: Sequence[TrialConfig]) -> None:
    values = distinct_values(config.parameters for config in configs)
    varying = [name for name in values if values[name][1:]]
    check_one_scale("metric.name", metric, varying, (config.parameters for config in configs))


def analysers_of(
    asked: Quantity, field: str, analysers: Sequence[Analyser], configs: Sequence[TrialConfig]
) -> list[Analyser | None]:
    """For each metric that it reads. Raises `InvalidInput` if no trial would measure one."""
    found = []
    for metric in asked.metrics:
        owner = metric.measurers[0]
        found.append(analyser := next((a for a in analysers if a.name == owner), None))
        if owner and (analyser is None or all(analyser.lacks(config) for config in configs)):
            fix = f"run the {owner} analyser on data that suits it, or choose another metric"
            raise refusal(field, f"no trial measures {metric}", fix)
        towers = (
            analyser and analyser.of_each_tower and any(c.objective.two_towers for c in configs)
        )
        if metric.startswith(on_second_tower(metric.definition.name)) and not towers:
            fix = "only a metric of one embedding of paired data has a :tower2"
            raise refusal(field, f"no trial measures {metric}", fix)
    return found


def rungs(spec: Spec, analysers: Sequence[Analyser], config: TrialConfig) -> list[int]:
    """The steps at which ASHA judges this trial. At its last there is nothing left to save."""
    if spec.early_terminate is None or spec.metric is None:
        return []
    training = config.training
    curve = {*logged_steps(training.steps, training.log_points)}
    measured = (
        {s for a in analysers if a.name == owner for s in a.steps if s} if owner else curve
        for owner in _owners(spec.metric.name)
    )
    logged = sorted(step for step in set.intersection(*measured) if step < training.steps)
    iterations = itertools.takewhile(lambda i: i <= len(logged), _bands(spec.early_terminate))
    return sorted({logged[iteration - 1] for iteration in iterations})


def _owners(metric: str) -> list[str | None]:
    return [one.measurers[0] for one in quantity(metric).metrics]


def _bands(rule: EarlyTermination) -> Iterator[int]:
    """The iterations of the rungs, in rising order."""
    if rule.max_iter and rule.s:
        return filter(None, (int(rule.max_iter / rule.eta**k) for k in range(rule.s, 0, -1)))
    return (int((rule.min_iter or 1) * rule.eta**k) for k in itertools.count())


def _check_optimisable(
    name: Quantity, analyser: Analyser | None, configs: Sequence[TrialConfig]
) -> None:
    """A search on a value that never comes would run to its end, and have chosen nothing."""
    metric, variant = name.definition, name.partition(":")[2]
    if analyser is None:
        curves = {curve.name for config in configs for curve in config.objective.curves}
        fix = None if name in curves else "choose a curve that its objective logs"
    elif metric.name == EXCESS_LOSS:
        fix = "choose population_loss, from which queries work it out"
    elif variant == "validation" and not (metric.goal and analyser.validation):
        fix = f"choose a metric that has a goal, and set {analyser.name}: {{validation: true}}"
    elif variant == "validation" and not all(map(analyser.has_validation_data, configs)):
        fix = f"choose {metric.name}, because {analyser.name} has no validation data here"
    elif variant not in ("", "validation"):
        fix = f"choose {metric.name}, or its :validation"
    else:
        fix = None
    if fix:
        raise refusal("metric.name", f"{name} cannot be optimised", fix)
