"""What a spec may say in W&B's way, put into ours."""

from collections.abc import Iterator, Mapping
from typing import Any

from cltheory_core.parameter_names import ALIASES, own_names
from cltheory_core.problems import refusal, some
from cltheory_service.spec.model import MAX_TRIALS, Choice, parse
from cltheory_service.spec.ranges import Range

IGNORED = (
    "program",
    "command",
    "project",
    "entity",
    "job",
    "image_uri",
    "controller",
    "apiVersion",
    "kind",
)
_FIXED: dict[tuple[str, str], tuple[object, str]] = {
    ("early_terminate", "strict"): (True, "ASHA always applies the strict rule"),
    ("metric", "impute"): (
        None,
        "a configuration that diverged or was stopped counts as the worst, and one that failed "
        "counts for nothing",
    ),
    ("metric", "impute_while_running"): (False, "a search learns only from final values"),
}
"""The one value of each key that is heeded, and what happens in place of any other."""
_SEED_NAMES, _DRAWN_SEEDS = ("seed", "random_seed"), 3


def without_ignored(document: Any) -> Any:
    """They are not even stored: a command line may hold a secret."""
    if not isinstance(document, dict):
        return document
    return {key: value for key, value in document.items() if key not in IGNORED}


def unheeded(document: Mapping[str, Any]) -> list[str]:
    """Warnings of all that a valid spec asks for in W&B's way, and does not get."""
    warnings = [
        f"{key}: ignored, since it means nothing here" for key in IGNORED if key in document
    ]
    for (section, key), (ours, instead) in _FIXED.items():
        if (document.get(section) or {}).get(key, ours) not in (ours, str(ours).lower()):
            warnings.append(f"{section}.{key}: ignored, since {instead}")
    if (name := _seed_parameter(document)) and str(
        document.get("method", "grid")
    ).lower() != "grid":
        seeds = some([*map(str, translate(document)["seeds"])])
        warnings.append(f"parameters.{name}: is not drawn; each configuration runs with {seeds}")
    return warnings


def translate(document: Any) -> Any:
    """Parameters get their own names, and nested ones get dots. What is malformed stays."""
    if not isinstance(document := without_ignored(document), dict):
        return document
    if name := _seed_parameter(document):
        if "seeds" in document:
            raise refusal(f"parameters.{name}", "sets `seeds` again", "give only this or `seeds`")
        parameters = dict(document["parameters"])
        is_grid = _field("method", document.get("method", "grid")) == "grid"
        seeds = _seeds(name, parameters.pop(name), most=MAX_TRIALS + 1 if is_grid else _DRAWN_SEEDS)
        document = document | {"parameters": parameters, "seeds": seeds}
    return {key: _field(key, value) for key, value in document.items()}


def _seed_parameter(document: Mapping[str, Any]) -> str | None:
    names = document.get("parameters")
    return next((n for n in _SEED_NAMES if n in names), None) if isinstance(names, dict) else None


def _seeds(name: str, written: Any, most: int) -> list[Any]:
    """Its values. Of a range, at most so many."""
    place = f"parameters.{name}"
    if not isinstance(written, dict):
        return written if isinstance(written, list) else [written]
    if written.keys() & {"value", "values"}:
        choice = parse(Choice, written, place)
        return choice.values or [choice.value]
    spread = parse(Range, {"distribution": "int_uniform"} | written, place)
    if (listed := spread.listed(most)) is None:
        raise refusal(place, "is a continuous range", "give whole numbers, as a list or a range")
    return [round(seed) for seed in listed[:most]]


def _field(key: str, value: Any) -> Any:
    if key == "parameters":
        return _renamed(value, key)
    if key == "together":
        return _names(value)
    if key == "method" and isinstance(value, str):
        return value.strip().lower()
    if key == "exclude" and isinstance(value, list):
        return [_renamed(rule, f"{key}[{index}]") for index, rule in enumerate(value)]
    if key == "overrides" and isinstance(value, list):
        return [
            {part: _renamed(names, f"{key}[{index}].{part}") for part, names in override.items()}
            if isinstance(override, dict)
            else override
            for index, override in enumerate(value)
        ]
    return value


def _names(value: Any) -> Any:
    if isinstance(value, list):
        return [_names(item) for item in value]
    return ALIASES.get(value, value) if isinstance(value, str) else value


def _renamed(parameters: Any, place: str) -> Any:
    if not isinstance(parameters, dict):
        return parameters
    return own_names(_flattened(parameters), f"{place}.")


def _flattened(parameters: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in parameters.items():
        inner = value.get("parameters") if isinstance(value, dict) and len(value) == 1 else None
        if isinstance(inner, dict):
            yield from ((f"{name}.{option}", its) for option, its in _flattened(inner))
        else:
            yield name, value
