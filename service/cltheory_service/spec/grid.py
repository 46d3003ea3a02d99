"""Expanding a spec's parameters and overrides into distinct configurations."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from cltheory_core.config import TrialConfig
from cltheory_core.naming import AXES, referents
from cltheory_core.problems import InvalidInput, Problem
from cltheory_core.resolution import UserData, cautions, conflicts, resolve, unknown_parameters
from cltheory_service.matching import matches
from cltheory_service.spec.model import MAX_TRIALS, Spec

_MAX_PROBLEMS = 20


@dataclass(frozen=True)
class Grid:
    cells: list[TrialConfig]
    """One for each distinct configuration, at seed 0."""
    warnings: list[str]


def expand(spec: Spec, datasets: UserData) -> Grid:
    """Raises `InvalidInput`, with each field named by its place in the spec."""
    _check_size(spec)
    _check_names(spec, datasets)
    expansion = _Expansion(spec, datasets)
    for values in itertools.product(*spec.parameters.values()):
        expansion.add(dict(zip(spec.parameters, values, strict=True)))
        if len(expansion.problems) >= _MAX_PROBLEMS:
            break
    if expansion.problems:
        raise InvalidInput(*expansion.problems)
    cells = list(expansion.cells.values())
    warnings = expansion.check_everything_was_used()
    return Grid(cells, warnings + list(dict.fromkeys(c for cell in cells for c in cautions(cell))))


def _check_size(spec: Spec) -> None:
    if len(spec.seeds) * math.prod(map(len, spec.parameters.values())) > MAX_TRIALS:
        cause = f"with the seeds, these give more than {MAX_TRIALS:,} trials"
        raise InvalidInput(Problem("parameters", cause, "use fewer values, or several sweeps"))


def _check_names(spec: Spec, datasets: UserData) -> None:
    sections: dict[str, Iterable[str]] = {"parameters": spec.parameters}
    for index, override in enumerate(spec.overrides):
        sections[f"overrides[{index}].when"] = override.when
        sections[f"overrides[{index}].set"] = override.set
    problems = [
        Problem(
            f"{place}.{problem.field}",
            problem.cause,
            "give `seeds` beside `parameters`" if "seed" in problem.field else problem.fix,
        )
        for place, names in sections.items()
        for problem in unknown_parameters(names, datasets)
    ]
    if problems:
        raise InvalidInput(*problems)


class _Expansion:
    def __init__(self, spec: Spec, datasets: UserData) -> None:
        self._spec, self._datasets = spec, datasets
        self.cells: dict[tuple[tuple[str, Any], ...], TrialConfig] = {}
        self.problems: dict[Problem, None] = {}
        self._used: set[str] = set()
        self._matched: set[int] = set()

    def add(self, values: dict[str, Any]) -> None:
        """Add one point of the grid, after its overrides. Equal configurations merge."""
        places = {name: f"parameters.{name}" for name in values}
        try:
            config = self._resolve(values, places)
            for index, override in enumerate(self._spec.overrides):
                current = config.parameters
                if all(matches(current, name, wanted) for name, wanted in override.when.items()):
                    self._matched.add(index)
                    values = _without_rivals(values, override.set, current) | override.set
                    places |= {name: f"overrides[{index}].set.{name}" for name in override.set}
                    config = self._resolve(values, places)
            problems: Iterable[Problem] = conflicts(config)
            self.cells.setdefault(tuple(config.parameters.items()), config)
        except InvalidInput as error:
            problems = error.problems
        for problem in problems:
            place = places.get(problem.field, f"parameters.{problem.field}")
            self.problems[dataclasses.replace(problem, field=place)] = None

    def _resolve(self, values: dict[str, Any], places: dict[str, str]) -> TrialConfig:
        config, used = resolve(values, self._datasets)
        self._used.update(places[name] for name in used & values.keys())
        return config

    def check_everything_was_used(self) -> list[str]:
        """A setting without effect is usually a mistake. An idle axis is only worth a warning."""
        problems = []
        places = {f"parameters.{name}": name for name in self._spec.parameters}
        for index, override in enumerate(self._spec.overrides):
            if index in self._matched:
                places |= {f"overrides[{index}].set.{name}": name for name in override.set}
            else:
                fix = "check its values against `parameters`, or remove the override"
                problems.append(Problem(f"overrides[{index}].when", "matches no trial", fix))
        idle = {place: name for place, name in places.items() if place not in self._used}
        fix = "remove it, or choose a part that has this option"
        problems += [Problem(p, "no trial uses it", fix) for p in idle if idle[p] not in AXES]
        if problems:
            raise InvalidInput(*problems)
        return [f"{place}: no trial uses it, so it is ignored" for place in idle]


def _without_rivals(
    values: Mapping[str, Any], setting: Iterable[str], current: Mapping[str, Any]
) -> dict[str, Any]:
    """Drop other spellings of what is being set: `mlp.width` would outrank `encoder.width`."""
    targets = {target for name in setting for target in referents(name, current)}
    return {
        name: value
        for name, value in values.items()
        if not (meant := referents(name, current)) or not targets.issuperset(meant)
    }
