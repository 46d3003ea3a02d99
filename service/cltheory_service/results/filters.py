"""Filters on trials, as a query writes them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from types import NoneType
from typing import Any, TypeAlias, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from cltheory_core.analysers.base import Analyser
from cltheory_core.configuration.resolve import parameter_types
from cltheory_core.parameter_names import ALIASES, PART_PARAMETERS, spellings
from cltheory_core.part import Part
from cltheory_core.plugins.stored_metrics import known_traces
from cltheory_core.problems import CATALOG, InvalidInput, Problem, rejected_value, suggest
from cltheory_core.registry import parts
from cltheory_service.records import Trial, TrialState
from cltheory_service.results.matching import matches, words

Filters: TypeAlias = Mapping[str, Sequence[str]]
"""A trial must have one of the values given for each name."""

_OWN: dict[str, Any] = {"seed": int, "state": TrialState, "data_hash": str, "numerics_version": int}
_QUERY_OPTIONS = ("sweep", "step", "layer", "format", "range", "predict", "floor", "best_over")


def passes(trial: Trial, filters: Filters) -> bool:
    if not filters:
        return True
    settings = trial.parameters | trial.analyser_options | {n: getattr(trial, n) for n in _OWN}
    return all(matches(settings, name, wanted) for name, wanted in filters.items())


def stored_parameter_types(user_datasets: Collection[str] = ()) -> dict[str, Any]:
    """As `parameter_types`, and those too that plug-ins have left in the store."""
    traced = {
        name: annotation
        for part, trace in known_traces().items()
        if trace.kind in PART_PARAMETERS
        for option, annotation in trace.option_types.items()
        for name in spellings(trace.kind, part, option)
    }
    return traced | parameter_types(user_datasets)


def check_filters(filters: Filters, user_datasets: Collection[str]) -> None:
    """A misspelt filter must not pass for one that matches nothing. Raises `InvalidInput`."""
    analysers: Mapping[str, type[Analyser]] = parts(Analyser)
    types = {
        f"{label}.{option}": annotation
        for label, trace in known_traces().items()
        for option, annotation in trace.option_types.items()
    }
    types |= stored_parameter_types(user_datasets) | _OWN
    for label, analyser in analysers.items():
        types |= {f"{label}.{name}": f.annotation for name, f in analyser.model_fields.items()}
    types |= {alias: types[name] for alias, name in ALIASES.items()}
    problems = []
    for name, values in filters.items():
        if name not in types:
            fix = suggest(name, [*types, *_QUERY_OPTIONS], CATALOG)
            problems.append(Problem(name, "unknown", fix))
        elif get_origin(types[name]) is not tuple:
            problems += [
                p for value in values for p in _faults(name, value, types[name], user_datasets)
            ]
    if problems:
        raise InvalidInput(*problems)


def _faults(name: str, value: str, kind: Any, user_datasets: Collection[str]) -> Iterator[Problem]:
    if "," in value:
        fix = f"repeat the filter for each value: {name}=a&{name}=b"
        yield Problem(name, f"{value!r} has a comma", fix)
    elif name in PART_PARAMETERS:
        registered: Mapping[str, type[Part]] = parts(Part)
        known = [label for label, part in registered.items() if part.kind == name]
        known += [label for label, trace in known_traces().items() if trace.kind == name]
        known += user_datasets if name == "dataset" else ()
        for word in set(words(value)) - {label.lower() for label in known}:
            yield Problem(name, f"{word!r} is unknown", suggest(word, known, CATALOG))
    elif value != "null" or NoneType not in get_args(kind):
        try:
            TypeAdapter(kind).validate_python(value)
        except ValidationError as error:
            yield rejected_value(name, error.errors()[0])
