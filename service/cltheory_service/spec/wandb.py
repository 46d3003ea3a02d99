"""What a spec may say in W&B's way, put into ours."""

from collections.abc import Iterator, Mapping
from typing import Any

from cltheory_core.parameter_names import ALIASES
from cltheory_core.problems import refusal

IGNORED = ("program", "command", "project", "entity")


def without_ignored(document: Any) -> Any:
    """They are not even stored: a command line may hold a secret."""
    if not isinstance(document, dict):
        return document
    return {key: value for key, value in document.items() if key not in IGNORED}


def ignored_warnings(document: Mapping[str, Any]) -> list[str]:
    return [f"{key}: ignored, since it means nothing here" for key in IGNORED if key in document]


def translate(document: Any) -> Any:
    """Parameters get their own names, and nested ones get dots. What is malformed stays."""
    if not isinstance(document := without_ignored(document), dict):
        return document
    return {key: _field(key, value) for key, value in document.items()}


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
    renamed: dict[str, Any] = {}
    for written, value in _flattened(parameters):
        if (name := ALIASES.get(written, written)) in renamed:
            raise refusal(f"{place}.{written}", f"sets {name} again", "give it once")
        renamed[name] = value
    return renamed


def _flattened(parameters: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in parameters.items():
        inner = value.get("parameters") if isinstance(value, dict) and len(value) == 1 else None
        if isinstance(inner, dict):
            yield from ((f"{name}.{option}", its) for option, its in _flattened(inner))
        else:
            yield name, value
