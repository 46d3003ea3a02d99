"""From a point of a spec's space to a configuration: formulas, overrides and exclusions."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from cltheory_core.config import TrialConfig
from cltheory_core.configuration.resolve import (
    UserData,
    conflicts,
    parameter_types,
    resolve,
    unknown_parameters,
)
from cltheory_core.parameter_names import AXES, referents
from cltheory_core.part import BUILT_IN
from cltheory_core.problems import InvalidInput, Problem, refusal
from cltheory_core.training_options import LENGTHS
from cltheory_service.results.matching import Conditions
from cltheory_service.spec.model import Spec, misplaced
from cltheory_service.spec.space import Point, Space
from cltheory_service.spec.ties import Tie


class Cells:
    """Raises `InvalidInput`, with each field named by its place in the spec."""

    def __init__(self, spec: Spec, datasets: UserData) -> None:
        _check_names(spec, datasets)
        self._spec, self._datasets = spec, datasets
        self.space = Space(spec, parameter_types(datasets))
        self._overrides = Conditions([override.when for override in spec.overrides])
        self._exclusions = Conditions(spec.exclude)
        self._used: set[str] = set()

    def at(self, point: Point) -> TrialConfig | None:
        """At seed 0. None if it is excluded."""
        return self.of(self.space.values_at(point))

    def of(self, values: dict[str, Any]) -> TrialConfig | None:
        """The same, for values that need not be among the spec's."""
        places = {name: f"parameters.{name}" for name in values}
        known = dict(values)
        try:
            config = self._resolve(values, places, known)
            current, index = config.parameters, -1
            # Each override sees what the ones before it have set.
            while (index := next(self._overrides.met_by(current, index + 1), -1)) >= 0:
                setting = self._spec.overrides[index].set
                self._used.add(f"overrides[{index}].when")
                values = _without_rivals(values, setting, current) | setting
                places |= {name: f"overrides[{index}].set.{name}" for name in setting}
                config = self._resolve(values, places, known)
                current = config.parameters
            if self._excluded(current):
                return None
            if problems := conflicts(config):
                raise InvalidInput(*problems)
        except InvalidInput as error:
            if self._excluded(known):
                return None
            raise InvalidInput(*(self._placed(p, places) for p in error.problems)) from None
        return config.as_installed()

    def _resolve(
        self, values: dict[str, Any], places: dict[str, str], known: dict[str, Any]
    ) -> TrialConfig:
        """Even if it raises, `known` has what it found out, for an exclusion to match."""
        ties = {name: tie for name, tie in values.items() if isinstance(tie, Tie)}
        plain = {name: value for name, value in values.items() if name not in ties}
        known |= plain
        config, used = resolve(plain, self._datasets)
        if ties:
            current = config.parameters
            tied = {key for name in ties for key in referents(name, current)}
            if any(current[n] or n in tied for n in LENGTHS) and tied & {"N", *LENGTHS}:
                tied.add("steps")
            followed = {
                n: _follow(n, tie, current, tied)
                for n, tie in ties.items()
                if referents(n, current)
            }
            known |= current | followed
            config, used = resolve(plain | followed, self._datasets)
        self._used.update(places[name] for name in used & values.keys())
        return config

    def _excluded(self, parameters: Mapping[str, Any]) -> bool:
        met = {f"exclude[{index}]" for index in self._exclusions.met_by(parameters)}
        self._used |= met
        return bool(met)

    def _placed(self, problem: Problem, places: Mapping[str, str]) -> Problem:
        place = places.get(problem.field, f"parameters.{problem.field}")
        why = f" ({self.space.cautions[place]})" if place in self.space.cautions else ""
        return dataclasses.replace(problem, field=place, fix=problem.fix + why)

    def check_everything_was_used(self) -> list[str]:
        """A setting without effect is usually a mistake. An idle axis is only worth a warning.

        So is a rule that a search's draws happen to miss.
        """
        spec = self._spec
        rules = [f"overrides[{index}].when" for index in range(len(spec.overrides))]
        rules += [f"exclude[{index}]" for index in range(len(spec.exclude))]
        fix = "check its values against `parameters`, or remove it"
        missed = [
            Problem(rule, "matches no trial", fix) for rule in rules if rule not in self._used
        ]
        places = {f"parameters.{name}": name for name in spec.parameters}
        for index, override in enumerate(spec.overrides):
            if rules[index] in self._used:
                places |= {f"overrides[{index}].set.{name}": name for name in override.set}
        idle = {place: name for place, name in places.items() if place not in self._used}
        problems = [
            Problem(p, "no trial uses it", _use(n)) for p, n in idle.items() if n not in AXES
        ]
        if problems := (missed if spec.method == "grid" else []) + problems:
            raise InvalidInput(*problems)
        return [*map(str, missed), *(f"{p}: no trial uses it, so it is ignored" for p in idle)]


def _use(name: str) -> str:
    """How to make a parameter take effect."""
    part = BUILT_IN.get(name.partition(".")[0])
    which = f"the {part.kind} {part.name}, with settings that use" if part else "a part that has"
    return f"remove it, or choose {which} this option"


def _check_names(spec: Spec, datasets: UserData) -> None:
    sections: dict[str, Iterable[str]] = {"parameters": spec.parameters}
    for index, override in enumerate(spec.overrides):
        sections[f"overrides[{index}].when"] = override.when
        sections[f"overrides[{index}].set"] = override.set
    sections |= {f"exclude[{index}]": rule for index, rule in enumerate(spec.exclude)}
    problems = [
        misplaced(field := f"{place}.{problem.field}", problem.field)
        or Problem(
            field,
            problem.cause,
            "give `seeds` at the top level" if "seed" in problem.field else problem.fix,
        )
        for place, names in sections.items()
        for problem in unknown_parameters(names, datasets)
    ]
    if problems:
        raise InvalidInput(*problems)


def _follow(name: str, tie: Tie, parameters: Mapping[str, Any], tied: set[str]) -> float:
    value = tie.of({one: _source(name, one, parameters, tied) for one in tie.sources})
    return int(value) if value.is_integer() else value


def _source(name: str, followed: str, parameters: Mapping[str, Any], tied: set[str]) -> float:
    if len(sources := referents(followed, parameters)) != 1:
        cause = f"follows {followed}, which not every trial has"
        raise refusal(name, cause, "follow another parameter, or split the sweep")
    if sources[0] in tied:
        cause = f"follows {followed}, which is a formula too, or set by one"
        raise refusal(name, cause, "follow one that has values")
    if not isinstance(source := parameters[sources[0]], int | float):
        cause = f"follows {followed}, which is {source or 'not set'} in some trial"
        raise refusal(name, cause, "follow one that is always a finite number")
    return source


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
