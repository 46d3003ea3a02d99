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
    """Trials share a series if they agree in all but the axes, the seed and what is tied."""
    loose: dict[str, list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        loose[_key(_settings(outcome, analyser), {*by, *_ties(outcome, by)})].append(outcome)
    groups = []
    for members in loose.values():
        ties = {name for outcome in members for name in _ties(outcome, by)}
        tied = tuple(n for n in sorted(ties) if len({o.trial.parameters[n] for o in members}) > 1)
        points = {_values(outcome, by) for outcome in members}
        if len({_values(outcome, (*by, *tied)) for outcome in members}) > len(points):
            tied = ()  # They also vary at one point, so are no function of the axes.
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


def _ties(outcome: Outcome, by: Sequence[str]) -> set[str]:
    """What the sweep's overrides set according to an axis. A change of part is never a tie."""
    return {
        name
        for override in outcome.sweep.spec.get("overrides", [])
        if override["when"].keys() & set(by)
        for written in override["set"]
        for name in referents(written, outcome.trial.parameters)
    } - {*by, *PART_PARAMETERS}


def _values(outcome: Outcome, names: Sequence[str]) -> tuple[Any, ...]:
    return tuple(outcome.trial.parameters[name] for name in names)


def _without(settings: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in names}


def _key(settings: dict[str, Any], free: set[str]) -> str:
    return json.dumps(_without(settings, free), sort_keys=True)
