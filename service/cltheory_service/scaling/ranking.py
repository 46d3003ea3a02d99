"""A sweep's configurations, from the best to the worst."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from cltheory_core.metrics import Goal, on_layer, on_split, split_layer
from cltheory_core.problems import refusal
from cltheory_service.records import OPEN, Sweep
from cltheory_service.results.outcome import Outcome
from cltheory_service.results.quantity import Quantity, quantity, worked_out
from cltheory_service.results.vocabulary import Vocabulary
from cltheory_service.scaling.best import is_clearly_worse
from cltheory_service.scaling.collapse import collapse_note
from cltheory_service.scaling.grouping import analyser_settings, repetitions
from cltheory_service.scaling.sample import mean_of_all
from cltheory_service.scaling.scales import check_one_scale
from cltheory_service.scaling.schemas import Ranked, Ranking
from cltheory_service.scaling.seeds import mean_interval


def rank(
    sweep: Sweep,
    outcomes: Sequence[Outcome],
    metric: str | None = None,
    goal: Goal | None = None,
    limit: int = 10,
) -> Ranking:
    """By default on the spec's metric. Raises `InvalidInput`."""
    aim = sweep.definition.get("metric") or {}
    if not (metric := metric or aim.get("name")):
        fix = "add it to the query, or give `cltheory best` -m METRIC"
        raise refusal("metric", "is missing, and the spec names none", fix)
    names = Vocabulary.of([sweep], registered=False) if sweep.imported else None
    metric = quantity(metric, "metric", names)
    definition = metric.definition
    usual = aim.get("goal", "minimize") if metric == aim.get("name") else definition.goal
    if not (goal := goal or usual):
        raise refusal("goal", f"{metric} has none", "add minimize or maximize")
    check_one_scale("metric", metric, sweep.varying, (o.trial.parameters for o in outcomes))
    reported = _reported(metric, outcomes)
    outcomes = worked_out(outcomes, filter(None, [metric, reported]))
    seeds = repetitions(outcomes, metric)
    whole, left_out = [], Counter[str]()
    for members in seeds:
        if lacking := [o.trial.state for o in members if metric not in o.values]:
            left_out[_why_not(lacking[0])] += 1
        else:
            whole.append((members, {o.trial.seed: o.values[metric] for o in members}))
    whole.sort(key=lambda one: fmean(one[1].values()), reverse=goal == "maximize")
    ways = [analyser_settings(members[0], metric.measurers) for members, _ in whole]
    options = {name for way in ways for name in way}
    differing = [n for n in sorted(options) if len({repr(w[n]) for w in ways if n in w}) > 1]
    shown = [*sweep.varying, *differing]
    ranked = [_ranked(members, shown, metric, reported) for members, _ in whole[:limit]]
    ties = [not is_clearly_worse(scores, whole[0][1], goal) for _, scores in whole[1:]]
    for one, tied in zip(ranked[1:], ties, strict=False):
        one.ties_with_best = tied
    collapse = collapse_note([outcome for outcome in outcomes if metric in outcome.values])
    notes = [collapse] if collapse else []
    notes += [
        f"{n} of {len(seeds)} configurations are left out: {why}" for why, n in left_out.items()
    ]
    if definition.goal not in (None, goal):
        notes.append(
            f"the goal is to {goal} {metric}, though one would usually {definition.goal} it"
        )
    if whole[1:] and len(whole[0][1]) == 1:
        notes.append("one seed cannot tell whether the other configurations are worse")
    elif any(ties):
        notes.append(f"{sum(ties)} of the other configurations are not clearly worse than the best")
    if len(whole) > 1:
        advice = f"report {reported}" if reported else "confirm it on other seeds"
        notes.append(f"being chosen flatters the best {metric}, so {advice}")
    return Ranking(
        metric=metric,
        goal=goal,
        reported=reported,
        configurations=ranked,
        notes=notes,
        collapse=collapse,
    )


def _reported(metric: Quantity, outcomes: Sequence[Outcome]) -> Quantity | None:
    """For a metric on validation data, the same on data that took no part in the choice."""
    held_out = {one: on_layer(one.definition.name, split_layer(one)[1]) for one in metric.metrics}
    if any(one != on_split(name, "validation") for one, name in held_out.items()):
        return None

    def apart(name: str) -> str:
        test = on_split(held_out[Quantity(name)], "test")
        return test if any(test in o.values for o in outcomes) else held_out[Quantity(name)]

    return metric.variant(apart)


def _why_not(state: str) -> str:
    """The seeds that remain would flatter a configuration, so it needs them all."""
    if state in OPEN:
        return "a seed has yet to end"
    return "a seed has no such value" if state == "finished" else f"a seed's state is {state}"


def _ranked(
    members: Sequence[Outcome], names: Sequence[str], metric: Quantity, reported: str | None
) -> Ranked:
    values = [outcome.values[metric] for outcome in members]
    settings = members[0].trial.parameters | members[0].trial.analyser_options
    shown = reported or metric
    return Ranked(
        config={name: settings[name] for name in names if name in settings},
        mean=fmean(values),
        ci=mean_interval(values, metric.definition),
        seeds=len(values),
        control=mean_of_all([outcome.control.get(shown) for outcome in members]),
        reported=mean_of_all([o.values.get(reported) for o in members]) if reported else None,
        trials=[outcome.trial.id for outcome in members],
    )
