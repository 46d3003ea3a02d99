"""Whether a trial's parameter has a value, as an override or a query writes that value."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from cltheory_core.naming import referents


def matches(parameters: Mapping[str, Any], name: str, wanted: Iterable[Any]) -> bool:
    """Whether the trial has this parameter, under any spelling, at one of the wanted values."""
    held = [parameters[key] for key in referents(name, parameters)]
    return any(_equal(value, written) for written in wanted for value in held)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _equal(value: Any, written: Any) -> bool:
    if is_number(value):
        try:
            return bool(float(written) == value)
        except (TypeError, ValueError, OverflowError):
            return False
    return words(value) == words(written)


def words(value: Any) -> list[str]:
    """Its parts, in lower case. In a URL, the plus of crop+flip arrives as a space."""
    return re.findall(r"[^\s+,]+", str(value).lower())
