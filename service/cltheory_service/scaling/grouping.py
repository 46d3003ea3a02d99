"""Sorting trials into series, so that nothing is pooled silently.

The rows of an imported table have no parts, so the registry and torch are imported only for ours.
"""

import functools
import json
import pickle
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cltheory_core.parameter_names import PART_PARAMETERS, canonical_name, referents
from cltheory_core.training_options import LENGTHS
from cltheory_service.collecting import grouped
from cltheory_service.results.labels import as_chosen
from cltheory_service.results.outcome import Outcome
from cltheory_service.results.quantity import quantity
from cltheory_service.spec.ties import links, moved_by


@dataclass(frozen=True)
class Group:
    fixed: dict[str, Any]
    tied: tuple[str, ...]
    """Parameters that the spec ties to the axes, and that vary along the series."""
    outcomes: list[Outcome]

    @property
    def moving(self) -> tuple[str, ...]:
        """`tied`, without the steps that a length in samples or epochs comes to."""
        chosen = as_chosen(self.outcomes[0].trial.parameters)
        return tuple(name for name in self.tied if name in chosen)


def group(
    outcomes: Iterable[Outcome],
    by: Sequence[str],
    metrics: Sequence[str],
    ignored: Collection[str] = (),
) -> list[Group]:
    """Trials share a series if they agree in all but the axes, the seed and what is tied alike.

    Nor do the `ignored` settings count.
    """
    analysers = analysers_behind(metrics)
    loose: dict[tuple[frozenset[str], str, str], list[Outcome]] = defaultdict(list)
    places: dict[bytes, tuple[frozenset[str], str, str]] = {}
    for outcome in outcomes:
        if (kind := _kind(outcome)) not in places:
            ties, rule = _ties(outcome, by, ignored)
            free = {*by, *ignored, *ties, *_converted(outcome, by, ties)}
            places[kind] = ties, rule, key(settings(outcome, analysers), free)
        loose[places[kind]].append(outcome)
    groups = []
    for (ties, _, _), members in loose.items():
        tied = tuple(name for name in sorted(ties) if _follows(name, by, members))
        strict: dict[str, list[Outcome]] = defaultdict(list)
        keys: dict[bytes, str] = {}
        for outcome in members:
            if (kind := _kind(outcome)) not in keys:
                free = {*by, *ignored, *tied, *_converted(outcome, by, tied)}
                keys[kind] = key(settings(outcome, analysers), free)
            strict[keys[kind]].append(outcome)
        for series in strict.values():
            twins = _converted(series[0], by, tied)
            varying = [name for name in twins if name not in tied and varies(name, series)]
            fixed = _without(settings(series[0], analysers), {*by, *ignored, *tied, *varying})
            groups.append(Group(fixed, (*tied, *varying), series))
    return groups


def repetitions(outcomes: Iterable[Outcome], metric: str) -> list[list[Outcome]]:
    """The seeds of each configuration, in a set for each way in which the metric was measured.

    A seed without a value is in every set of its configuration, since the rest would flatter it.
    """
    analysers, found = analysers_behind([metric]), list[list[Outcome]]()
    for seeds in grouped(
        outcomes, lambda o: (o.trial.configuration, o.trial.numerics_version)
    ).values():
        lacking = [o for o in seeds if metric not in o.values]
        measured = (o for o in seeds if metric in o.values)
        ways = grouped(measured, lambda o: key(analyser_settings(o, analysers)))
        found += [some + lacking for some in ways.values()] or [lacking]
    return found


def _kind(outcome: Outcome) -> bytes:
    """Equal for a configuration's seeds, whose series is then worked out once."""
    trial = outcome.trial
    own = trial.parameters, trial.analysers, trial.data_hash, trial.numerics_version
    return pickle.dumps((outcome.sweep.id, outcome.context, *own))  # It is quicker than repr.


def analysers_behind(metrics: Iterable[str]) -> list[str | None]:
    """None stands for the training curves."""
    return list(dict.fromkeys(name for metric in metrics for name in quantity(metric).measurers))


def settings(outcome: Outcome, analysers: Sequence[str | None]) -> dict[str, Any]:
    """All that can change these analysers' values, but the seed."""
    trial = outcome.trial
    if outcome.sweep.imported:
        return {**trial.parameters, **outcome.origin}
    found = {**_without(trial.parameters, _locators()), **outcome.origin}
    if None not in analysers:
        del found["log_points"]  # It changes only the training curves.
    if found["micro_batch"] and not _has_batch_norm(trial.parameters):
        found["micro_batch"] = None  # It changes only the memory.
    found |= analyser_settings(outcome, analysers)
    if trial.uses_upload:  # A name can be given new content. Other data is fixed by its options.
        found["data_hash"] = trial.data_hash
    return found | outcome.context | {"numerics_version": trial.numerics_version}


def analyser_settings(outcome: Outcome, analysers: Sequence[str | None]) -> dict[str, Any]:
    """The options that decide these analysers' values, named as in `alignment.samples`."""
    from cltheory_core.analysers.base import deciding

    own = outcome.trial.analysers
    return {
        f"{name}.{option}": value
        for name in analysers
        if name in own
        for option, value in deciding(own[name]).items()
    }


def _has_batch_norm(parameters: Mapping[str, Any]) -> bool:
    from cltheory_core.encoders.projector import has_batch_norm
    from cltheory_core.registry import built_in_part

    encoder = built_in_part("encoder", parameters["encoder"], parameters)
    return encoder is None or has_batch_norm(encoder, parameters["projector"])


@functools.cache
def _locators() -> frozenset[str]:
    from cltheory_core.part import Part
    from cltheory_core.registry import parts

    registered: Mapping[str, type[Part]] = parts(Part)
    return frozenset(
        canonical_name(part.kind, name, option)
        for name, part in registered.items()
        for option in part.locators
    )


def _converted(outcome: Outcome, by: Sequence[str], tied: Collection[str]) -> list[str]:
    """What a trial has twice, so that only one of the two is a choice.

    That is its length if that is not given in steps, and its dimension if it models a density.
    """
    if outcome.sweep.imported:
        return []
    from cltheory_core.registry import built_in_part

    p, twins = outcome.trial.parameters, []
    for length in (name for name in LENGTHS if p[name] is not None):
        twins.append(length if "steps" in by else "steps")
    objective = built_in_part("objective", p["objective"], p)
    if "dataset.dim" in p and objective and objective.d_is_data_dimension:
        pairs = ("d", "dataset.dim"), ("dataset.dim", "d")
        twins += [name for name, other in pairs if other in by or other in tied]
    return [name for name in twins if name not in by]


def varies(parameter: str, outcomes: Sequence[Outcome]) -> bool:
    return len({outcome.trial.parameters.get(parameter) for outcome in outcomes}) > 1


def _ties(
    outcome: Outcome, by: Sequence[str], ignored: Collection[str]
) -> tuple[frozenset[str], str]:
    """What the spec moves with an axis, even by way of something else, and how.

    A change of part is never a tie.
    """
    spec, parameters = outcome.sweep.definition, outcome.trial.parameters

    def meant(names: Iterable[str]) -> set[str]:
        return {key for name in names for key in referents(name, parameters)}

    overrides = spec.get("overrides", [])
    linked = [(meant(moving), meant(moved), how) for moving, moved, how in links(spec)]
    causes = [(moving, moved) for moving, moved, _ in linked]
    causes += [(meant(override["when"]), meant(override["set"])) for override in overrides]
    ties = frozenset(moved_by(by, causes) - {*by, *ignored, *PART_PARAMETERS})
    rule = [override for override in overrides if meant(override["set"]) & ties]
    rule += [how for _, moved, how in linked if moved & ties]
    free = ties.difference(*(moved for _, moved, _ in linked))
    rule += [{name: value} for name, value in spec["parameters"].items() if meant([name]) & free]
    return ties, json.dumps(rule, sort_keys=True)


def _follows(name: str, by: Sequence[str], members: Sequence[Outcome]) -> bool:
    """Whether the parameter varies, and has one value at each point."""
    pairs = {(tuple(o.trial.parameters[a] for a in by), o.trial.parameters[name]) for o in members}
    return len({value for _, value in pairs}) > 1 and len(dict(pairs)) == len(pairs)


def _without(values: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def key(values: dict[str, Any], free: Collection[str] = ()) -> str:
    return json.dumps(_without(values, free), sort_keys=True)
