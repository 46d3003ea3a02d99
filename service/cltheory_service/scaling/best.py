"""Each cell at its best value of one parameter, chosen on validation data."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from cltheory_core.metrics import Goal, on_split, split_layer
from cltheory_service.results.outcome import Outcome
from cltheory_service.results.quantity import Quantity, worked_out
from cltheory_service.scaling.grouping import group
from cltheory_service.scaling.question import EXCESS_LOSS, POPULATION_LOSS, Best
from cltheory_service.scaling.sample import Sample, by_seed
from cltheory_service.scaling.scales import check_one_scale
from cltheory_service.scaling.seeds import Jackknife, Uncertain


def keep_best(
    outcomes: Sequence[Outcome], parameter: str, choice: Best, metric: Quantity
) -> Iterator[Outcome]:
    """One value serves all of a cell's seeds. A cell with nothing to choose by loses its values."""
    outcomes = worked_out(outcomes, [choice.criterion])
    for one in group(outcomes, [parameter], [metric, choice.criterion]):
        trials = (outcome.trial.parameters for outcome in one.outcomes)
        check_one_scale("best_over", choice.criterion, [parameter, *one.tied], trials)
        sample = Sample(one.outcomes, [choice.criterion])
        if not (profile := _profile(sample, parameter, choice)):
            note = f"a point has no {choice.criterion} to choose by; POST /analyse can add it"
            yield from (dataclasses.replace(o, values={}, notes=(note,)) for o in one.outcomes)
            continue
        best, *ties = _best_values(profile)
        notes = tuple(_notes(sample, parameter, best, choice))
        for outcome in one.outcomes:
            if outcome.trial.parameters[parameter] == best:
                chosen = dataclasses.replace(
                    outcome, notes=outcome.notes + notes, ties=(*ties,), profile=profile
                )
                yield _apart_from_validation(chosen, metric)


def is_clearly_worse(scores: Mapping[int, float], best: Mapping[int, float], goal: Goal) -> bool:
    """By the interval of the difference: seed for seed, unless they share under two."""
    gaps = [scores[seed] - best[seed] for seed in scores.keys() & best.keys()]
    if gaps[1:]:
        gap = Uncertain.mean_of(gaps)
    else:
        jackknife = Jackknife([scores, best])
        gap = jackknife.uncertain(jackknife.rows[:, 0] - jackknife.rows[:, 1])
    return gap.sign() == (1 if goal == "minimize" else -1)


def on_the_same_samples(outcomes: Sequence[Outcome], metric: Quantity) -> Iterator[Outcome]:
    """Trials that have nothing to choose, scored like those beside them that have."""
    read = [POPULATION_LOSS if one == EXCESS_LOSS else one for one in metric.metrics]
    note = "its values are of the whole held-out split, so do not compare with the test half's"
    for outcome in outcomes:
        moved = _apart_from_validation(outcome, metric)
        lost = any(one in outcome.values and one not in moved.values for one in read)
        yield dataclasses.replace(outcome, notes=(*outcome.notes, note)) if lost else moved


def _apart_from_validation(outcome: Outcome, metric: Quantity) -> Outcome:
    """Stored data's validation split is half of its held-out one, so the other half reports."""
    if outcome.sweep.imported:
        note = "the values flatter the best, unless best_by is a column of validation data"
        return dataclasses.replace(outcome, notes=(*outcome.notes, note))
    halved, notes = [], [*outcome.notes]
    for one in metric.metrics:
        analyser, stored = one.measurers[0], outcome.on_stored_data
        if outcome.trial.analysers.get(analyser or "", {}).get(
            "dataset"
        ):  # It measures other data.
            stored = on_split(one, "test") in outcome.values
        if not stored or analyser is None or split_layer(one)[0] != one.definition.name:
            continue
        if one.definition.goal or one == EXCESS_LOSS:
            halved.append(one)
        else:
            notes.append(f"{one} is not measured on the test half alone, and the other half chose")
    if not halved:
        return dataclasses.replace(outcome, notes=tuple(notes))

    def of_test(values: dict[str, float]) -> dict[str, float]:
        suffix = on_split("", "test")
        whole = {n: values[n] for n in metric.metrics if n in values and n not in halved}
        return {n.removesuffix(suffix): v for n, v in values.items() if n.endswith(suffix)} | whole

    notes.append(
        "the values are those of the held-out split's test half, which took no part in the choice"
    )
    values, control = of_test(outcome.values), of_test(outcome.control)
    return dataclasses.replace(outcome, values=values, control=control, notes=tuple(notes))


def _profile(sample: Sample, parameter: str, choice: Best) -> dict[float, dict[int, float]]:
    """Each value's score by seed, signed so that lower is better.

    The survivors of a value that diverges would flatter it, so only the steadiest values compete.
    """
    sign = -1 if choice.goal == "maximize" else 1
    scores = by_seed(sample.cells([parameter]), lambda o: sign * o.values[choice.criterion]) or {}
    diverged = [
        o.trial.parameters[parameter] for o in sample.distinct if o.trial.state == "diverged"
    ]
    fewest = min((diverged.count(value) for (value,) in scores), default=0)
    return {v: dict(seeds) for (v,), seeds in scores.items() if diverged.count(v) == fewest}


def _best_values(rivals: Mapping[float, Mapping[int, float]]) -> list[float]:
    """The best, and then those that tie with it."""
    shared = set.intersection(*map(set, rivals.values()))
    best = min(rivals, key=lambda v: fmean(rivals[v][seed] for seed in shared or rivals[v]))
    others = (value for value in rivals if value != best)
    return [best, *(v for v in others if not is_clearly_worse(rivals[v], rivals[best], "minimize"))]


def _notes(sample: Sample, parameter: str, best: float, choice: Best) -> Iterator[str]:
    tried = {o.trial.parameters[parameter] for o in sample.distinct}
    if len(tried) == 1:
        yield f"a point has only one {parameter}, so nothing was chosen there"
    elif best in (min(tried), max(tried)):
        end = "lowest" if best == min(tried) else "highest"
        yield f"a point's best {parameter} is the {end} tried, so a better one may lie beyond"
    if sample.waiting:
        yield f"provisional: some values of {parameter} have trials yet to end"
    if sample.excluded.get("unmeasured"):
        yield f"some trials have no {choice.criterion}, and took no part in the choice"
    if sample.excluded["diverged"]:
        yield f"values of {parameter} at which more trials diverged were passed over"
