"""Answering a scaling query from a table of outcomes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeAlias

from cltheory_core.parameter_names import referents
from cltheory_core.problems import refusal
from cltheory_service.results.matching import is_number
from cltheory_service.results.outcome import Outcome, swept_in
from cltheory_service.results.quantity import Quantity, quantity, worked_out
from cltheory_service.scaling.best import keep_best, on_the_same_samples
from cltheory_service.scaling.excess import with_excess_loss
from cltheory_service.scaling.grouping import Group, group
from cltheory_service.scaling.question import EXCESS_LOSS, POPULATION_LOSS, Best, Question
from cltheory_service.scaling.sample import Sample
from cltheory_service.scaling.schemas import Choice, Scaling
from cltheory_service.scaling.series import series

Late: TypeAlias = Callable[[Outcome], bool]
"""It filters the trials once they have been held against one another."""


def scaling(outcomes: Sequence[Outcome], question: Question, late: Late | None = None) -> Scaling:
    """Raises `InvalidInput`."""
    found, notes = groups(outcomes, question, late)
    return Scaling(
        metric=question.metric,
        by=[*question.by],
        best_over=question.best and Choice(**question.best._asdict()),
        series=[series(one, question, keys) for one, keys in found],
        notes=notes,
        swept=swept_in(outcomes),
    )


def groups(
    outcomes: Sequence[Outcome], question: Question, late: Late | None = None
) -> tuple[list[tuple[Group, dict[str, str]]], list[str]]:
    """Each series, with the stored names of the question's parameters. Then notes on the rest."""
    best, metric = question.best, question.metric
    metrics = [metric, *([best.criterion] if best else [])]
    relevant, notes = measuring(outcomes, [metric])
    if best:
        _check_criterion(relevant, best)
    names = [*question.by, *([best.parameter] if best else [])]
    found = []
    for stored, members in _by_stored_names(relevant, names).items():
        keys = {name: key for name, key in zip(names, stored, strict=True) if key}
        if lacking := [axis for axis in question.by if axis not in keys]:
            notes.append(f"{len(members)} of the trials have no numeric {lacking[0]}")
            continue
        if len(set(keys.values())) < len(keys):
            raise refusal("by", "names one parameter twice", "use one spelling")
        free = [keys[best.parameter]] if best and best.parameter in keys else []
        if best and free:
            members = list(keep_best(members, free[0], best, metric))
        elif best:
            members = list(on_the_same_samples(members, metric))
        if EXCESS_LOSS in metric.metrics:
            notes += Sample(members, [POPULATION_LOSS]).faults
            if not (members := [*with_excess_loss(members, free)]):
                notes.append("excess_loss needs population_loss at two or more values of N")
        members = worked_out(filter(late, members), [metric])
        found += [(one, keys) for one in group(members, [*keys.values()], metrics)]
    return found, notes


def measuring(
    outcomes: Sequence[Outcome], metrics: Sequence[str]
) -> tuple[list[Outcome], list[str]]:
    """The trials that run the analysers of these metrics, and notes on the rest."""
    kept, notes = list(outcomes), [] if outcomes else ["no trial matches this query"]
    for metric in dict.fromkeys(one for name in metrics for one in quantity(name).metrics):
        owner, *others = metric.measurers
        possible = [outcome for outcome in kept if _could_have(outcome, metric)]
        if strangers := len(kept) - len(possible):
            notes.append(f"{strangers} of the trials are of sweeps that have no {metric}")
        kept = possible
        if owner is None:
            continue
        running = [
            o for o in kept if o.sweep.imported or o.trial.analysers.keys() & {owner, *others}
        ]
        if skipped := len(kept) - len(running):
            notes.append(f"{skipped} of the trials do not run the {owner} analyser")
        notes += [
            f"some trials' {metric} is that of {other}, so does not mean what the catalog says"
            for other in others
            if any(other in outcome.trial.analysers for outcome in running)
        ]
        kept = running
    return kept, notes


def _could_have(outcome: Outcome, metric: Quantity) -> bool:
    """A table has only its own columns, and a trial of ours has none of a table's."""
    if outcome.sweep.imported:
        return metric in outcome.sweep.definition["columns"]["metrics"]
    return not metric.is_column


def _by_stored_names(
    outcomes: Sequence[Outcome], names: Sequence[str]
) -> dict[tuple[str, ...], list[Outcome]]:
    """`encoder.width` is `mlp.width` in one trial, `cnn.width` in another, and "" in a third."""
    found = defaultdict(list)
    for outcome in outcomes:
        parameters = outcome.trial.parameters
        meant = ([k for k in referents(n, parameters) if is_number(parameters[k])] for n in names)
        found[tuple(keys[0] if len(keys) == 1 else "" for keys in meant)].append(outcome)
    return found


def _check_criterion(outcomes: Sequence[Outcome], best: Best) -> None:
    finished = [outcome for outcome in outcomes if outcome.trial.state == "finished"]
    if finished and not any({*best.criterion.metrics} <= o.values.keys() for o in finished):
        analyser = best.criterion.measurers[0] or ""
        if all(outcome.trial.analysers.get(analyser, {}).get("validation") for outcome in finished):
            fix = "give another best_by; the trials' notes say why this one is withheld"
        else:
            request = f"{{analysers: [{{{analyser}: {{validation: true}}}}]}}"
            fix = f"POST {request} to the sweep's /analyse, or give another best_by"
        raise refusal("best_over", f"no trial has {best.criterion} to choose by", fix)
