"""Each cell at its best value of one parameter, chosen on validation data."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from cltheory_core.configuration.analysers import metric_named
from cltheory_core.metrics import Goal, on_split, split_layer
from cltheory_service.results.select import Outcome
from cltheory_service.scaling.grouping import group
from cltheory_service.scaling.question import EXCESS_LOSS, POPULATION_LOSS
from cltheory_service.scaling.sample import Sample, by_seed
from cltheory_service.scaling.scales import check_one_scale
from cltheory_service.scaling.schemas import Choice
from cltheory_service.scaling.seeds import Uncertain


def keep_best(
    outcomes: Sequence[Outcome], parameter: str, choice: Choice, metric: str
) -> Iterator[Outcome]:
    """One value serves all of a cell's seeds. A cell with nothing to choose by loses its values."""
    for one in group(outcomes, [parameter], [metric, choice.criterion]):
        trials = (outcome.trial.parameters for outcome in one.outcomes)
        check_one_scale("best_over", choice.criterion, [parameter, *one.tied], trials)
        sample = Sample(one.outcomes, [choice.criterion])
        if not (contenders := _best_values(sample, parameter, choice)):
            note = f"a cell has no {choice.criterion} to choose by; POST /analyse can add it"
            yield from (dataclasses.replace(o, values={}, notes=(note,)) for o in one.outcomes)
            continue
        best, *ties = contenders
        notes = tuple(_notes(sample, parameter, best, choice))
        for outcome in one.outcomes:
            if outcome.trial.parameters[parameter] == best:
                chosen = dataclasses.replace(outcome, notes=notes, ties=(*ties,))
                yield _apart_from_validation(chosen, metric)


def is_clearly_worse(scores: Mapping[int, float], best: Mapping[int, float], goal: Goal) -> bool:
    """By the interval of the difference, seed for seed."""
    gaps = [scores[seed] - best[seed] for seed in scores.keys() & best.keys()]
    return bool(gaps) and Uncertain.mean_of(gaps).sign() == (1 if goal == "minimize" else -1)


def on_the_same_samples(outcomes: Sequence[Outcome], metric: str) -> Iterator[Outcome]:
    """Trials that have nothing to choose, scored like those beside them that have."""
    stored = POPULATION_LOSS if metric == EXCESS_LOSS else metric
    note = "its values are of the whole held-out split, so do not compare with the test half's"
    for outcome in outcomes:
        moved = _apart_from_validation(outcome, metric)
        lost = stored in outcome.values and stored not in moved.values
        yield dataclasses.replace(outcome, notes=(*outcome.notes, note)) if lost else moved


def _apart_from_validation(outcome: Outcome, metric: str) -> Outcome:
    """Stored data's validation split is half of its held-out one, so the other half reports."""
    trial, (definition, analyser) = outcome.trial, metric_named(metric)
    stored = outcome.on_stored_data
    if trial.analysers.get(analyser or "", {}).get("dataset"):  # It measures other data.
        stored = on_split(metric, "test") in outcome.values
    if not stored:
        return outcome
    if analyser is None or split_layer(metric)[0] != definition.name:
        return outcome
    if definition.goal is None and metric != EXCESS_LOSS:
        note = f"{metric} is not measured on the test half alone, and the other half chose"
        return dataclasses.replace(outcome, notes=(*outcome.notes, note))

    def of_test(values: dict[str, float]) -> dict[str, float]:
        suffix = on_split("", "test")
        return {n.removesuffix(suffix): v for n, v in values.items() if n.endswith(suffix)}

    note = (
        "the values are those of the held-out split's test half, which took no part in the choice"
    )
    return dataclasses.replace(
        outcome,
        values=of_test(outcome.values),
        control=of_test(outcome.control),
        notes=(*outcome.notes, note),
    )


def _best_values(sample: Sample, parameter: str, choice: Choice) -> list[float]:
    """The best, and then those that tie with it.

    The survivors of a value that diverges would flatter it, so only the steadiest values compete.
    """
    scores = by_seed(sample.cells([parameter]), lambda outcome: outcome.values[choice.criterion])
    if not scores:
        return []
    diverged = [
        o.trial.parameters[parameter] for o in sample.distinct if o.trial.state == "diverged"
    ]
    fewest = min(diverged.count(value) for (value,) in scores)
    rivals = {value: seeds for (value,), seeds in scores.items() if diverged.count(value) == fewest}
    shared = set.intersection(*map(set, rivals.values()))
    sign = -1 if choice.goal == "maximize" else 1
    best = min(rivals, key=lambda v: sign * fmean(rivals[v][seed] for seed in shared or rivals[v]))
    others = (value for value in rivals if value != best)
    return [
        best,
        *(v for v in others if not is_clearly_worse(rivals[v], rivals[best], choice.goal)),
    ]


def _notes(sample: Sample, parameter: str, best: float, choice: Choice) -> Iterator[str]:
    tried = {o.trial.parameters[parameter] for o in sample.distinct}
    if len(tried) == 1:
        yield f"a cell has only one {parameter}, so nothing was chosen there"
    elif best in (min(tried), max(tried)):
        end = "lowest" if best == min(tried) else "highest"
        yield f"a cell's best {parameter} is the {end} tried, so a better one may lie beyond"
    if sample.waiting:
        yield f"provisional: some values of {parameter} have trials yet to end"
    if sample.excluded.get("unmeasured"):
        yield f"some trials have no {choice.criterion}, and took no part in the choice"
    if sample.excluded["diverged"]:
        yield f"values of {parameter} at which more trials diverged were passed over"
