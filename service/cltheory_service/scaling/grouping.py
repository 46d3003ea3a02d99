"""Sorting trials into series, so that nothing is pooled silently."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from cltheory_core.naming import PART_PARAMETERS, referents
from cltheory_service.results import Outcome


@dataclass(frozen=True)
class Group:
    fixed: dict[str, Any]
    tied: tuple[str, ...]
    """Parameters that the spec ties to the axes, and that vary along the series."""
    outcomes: list[Outcome]


def group(outcomes: Iterable[Outcome], by: Sequence[str], analyser: str | None) -> list[Group]:
    """Trials share a series if they agree in all but the axes, the seed and what is tied alike."""
    loose: dict[tuple[frozenset[str], str, str], list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        ties, rule = _ties(outcome, by)
        loose[ties, rule, _key(_settings(outcome, analyser), {*by, *ties})].append(outcome)
    groups = []
    for (ties, _, _), members in loose.items():
        tied = tuple(name for name in sorted(ties) if _follows(name, by, members))
        strict: dict[str, list[Outcome]] = defaultdict(list)
        for outcome in members:
            strict[_key(_settings(outcome, analyser), {*by, *tied})].append(outcome)
        for series in strict.values():
            fixed = _without(_settings(series[0], analyser), {*by, *tied})
            groups.append(Group(fixed, tied, series))
    return groups


def _settings(outcome: Outcome, analyser: str | None) -> dict[str, Any]:
    """All that can change the metric's value, but the seed."""
    trial = outcome.trial
    settings = dict(trial.parameters)
    if analyser is not None:
        del settings["log_points"]  # It changes only the training curves.
        settings |= {f"{analyser}.{k}": v for k, v in trial.analysers[analyser].items()}
    if trial.uses_upload:  # A name can be given new content. Other data is fixed by its options.
        settings["data_hash"] = trial.data_hash
    return settings | {"numerics_version": trial.numerics_version}


def _ties(outcome: Outcome, by: Sequence[str]) -> tuple[frozenset[str], str]:
    """What the spec's overrides set according to an axis, even by way of each other, and how.

    A change of part is never a tie.
    """
    spec, parameters = outcome.sweep.spec, outcome.trial.parameters

    def meant(names: Iterable[str]) -> set[str]:
        return {key for name in names for key in referents(name, parameters)}

    overrides, moving = spec.get("overrides", []), set(by)
    for override in overrides:
        if meant(override["when"]) & moving:
            moving |= meant(override["set"])
    ties = frozenset(moving - {*by, *PART_PARAMETERS})
    rule = [override for override in overrides if meant(override["set"]) & ties]
    rule += [{name: value} for name, value in spec["parameters"].items() if meant([name]) & ties]
    return ties, json.dumps(rule, sort_keys=True)


def _follows(name: str, by: Sequence[str], members: Sequence[Outcome]) -> bool:
    """Whether the parameter varies, and has one value at each point."""
    pairs = {(tuple(o.trial.parameters[a] for a in by), o.trial.parameters[name]) for o in members}
    return len({value for _, value in pairs}) > 1 and len(dict(pairs)) == len(pairs)


def _without(settings: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in names}


def _key(settings: dict[str, Any], free: set[str]) -> str:
    return json.dumps(_without(settings, free), sort_keys=True)
