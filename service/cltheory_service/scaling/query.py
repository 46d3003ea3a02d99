"""Answering a scaling query from stored results."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from cltheory_core.configuration.analysers import measurers, metric_named
from cltheory_core.parameter_names import referents
from cltheory_core.problems import refusal
from cltheory_service.results.filters import Filters, check_filters, passes
from cltheory_service.results.matching import is_number
from cltheory_service.results.select import Outcome, Selection, select, swept_in
from cltheory_service.scaling.best import keep_best, on_the_same_samples
from cltheory_service.scaling.excess import with_excess_loss
from cltheory_service.scaling.grouping import group
from cltheory_service.scaling.question import EXCESS_LOSS, POPULATION_LOSS, Question
from cltheory_service.scaling.sample import Sample
from cltheory_service.scaling.schemas import Choice, Scaling
from cltheory_service.scaling.series import series
from cltheory_service.store import uploads
from cltheory_service.store.database import Database


def ask(db: Database, selection: Selection, question: Question) -> Scaling:
    """A filter on N must not hide the trials that an excess loss is measured from."""
    if question.best and selection.step == 0:
        raise refusal("step", "0 is before any choice matters", "read each `control`")
    filters = dict(selection.filters)
    late = {"N": filters.pop("N")} if question.metric == EXCESS_LOSS and "N" in filters else {}
    if late:  # `select` checks only the filters that it gets.
        check_filters(selection.filters, uploads.by_name(db))
    outcomes = list(select(db, dataclasses.replace(selection, filters=filters)))
    return scaling(outcomes, question, late)


def scaling(
    outcomes: Sequence[Outcome], question: Question, late: Filters | None = None
) -> Scaling:
    """`late` filters the trials once they have been compared. Raises `InvalidInput`."""
    best = question.best
    metrics = [question.metric, *([best.criterion] if best else [])]
    relevant, notes = measuring(outcomes, [question.metric])
    if best:
        _check_criterion(relevant, best)
    names = [*question.by, *([best.parameter] if best else [])]
    answers = []
    for stored, members in _by_stored_names(relevant, names).items():
        keys = {name: key for name, key in zip(names, stored, strict=True) if key}
        if lacking := [axis for axis in question.by if axis not in keys]:
            notes.append(f"{len(members)} of the trials have no numeric {lacking[0]}")
            continue
        if len(set(keys.values())) < len(keys):
            raise refusal("by", "names one parameter twice", "use one spelling")
        free = [keys[best.parameter]] if best and best.parameter in keys else []
        if best and free:
            members = list(keep_best(members, free[0], best, question.metric))
        elif best:
            members = list(on_the_same_samples(members, question.metric))
        if question.metric == EXCESS_LOSS:
            notes += Sample(members, [POPULATION_LOSS]).faults
        if question.metric == EXCESS_LOSS and not (members := [*with_excess_loss(members, free)]):
            notes.append("excess_loss needs population_loss at two or more values of N")
        members = [outcome for outcome in members if passes(outcome.trial, late or {})]
        answers += [
            series(one, question, keys) for one in group(members, [*keys.values()], metrics)
        ]
    return Scaling(
        metric=question.metric,
        by=[*question.by],
        best_over=best,
        series=answers,
        notes=notes,
        swept=swept_in(outcomes),
    )


def measuring(
    outcomes: Sequence[Outcome], metrics: Sequence[str]
) -> tuple[list[Outcome], list[str]]:
    """The trials that run the analysers of these metrics, and notes on the rest."""
    kept, notes = list(outcomes), [] if outcomes else ["no trial matches this query"]
    for metric in metrics:
        owner, *others = measurers(metric)
        if owner is None:
            continue
        running = [o for o in kept if o.trial.analysers.keys() & {owner, *others}]
        if skipped := len(kept) - len(running):
            notes.append(f"{skipped} of the trials do not run the {owner} analyser")
        notes += [
            f"some trials' {metric} is that of {other}, so does not mean what the catalog says"
            for other in others
            if any(other in outcome.trial.analysers for outcome in running)
        ]
        kept = running
    return kept, notes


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


def _check_criterion(outcomes: Sequence[Outcome], best: Choice) -> None:
    finished = [outcome for outcome in outcomes if outcome.trial.state == "finished"]
    if finished and not any(best.criterion in outcome.values for outcome in finished):
        analyser = metric_named(best.criterion)[1] or ""
        if all(outcome.trial.analysers.get(analyser, {}).get("validation") for outcome in finished):
            fix = "give another best_by; the trials' notes say why this one is withheld"
        else:
            request = f"{{analysers: [{{{analyser}: {{validation: true}}}}]}}"
            fix = f"POST {request} to the sweep's /analyse, or give another best_by"
        raise refusal("best_over", f"no trial has {best.criterion} to choose by", fix)
