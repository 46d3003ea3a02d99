"""Whether a trial's parameter has a value, as an override or a query writes that value."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, get_args

from cltheory_core.parameter_names import referents


def matches(parameters: Mapping[str, Any], name: str, wanted: Iterable[Any]) -> bool:
    """Whether the trial has this parameter, under any spelling, at one of the wanted values."""
    return _among(_held(parameters, name), wanted)


class Conditions:
    """Many conditions, asked of many trials. Each distinct value is compared with them once."""

    def __init__(self, conditions: Sequence[Mapping[str, Sequence[Any]]]) -> None:
        self._all = (1 << len(conditions)) - 1  # A set of conditions has a bit for each.
        self._wanted: dict[str, dict[int, Sequence[Any]]] = {}
        for index, condition in enumerate(conditions):
            for name, wanted in condition.items():
                self._wanted.setdefault(name, {})[index] = wanted
        self._missed: dict[tuple[str, str], int] = {}

    def met_by(self, parameters: Mapping[str, Any], start: int = 0) -> Iterator[int]:
        """In order, the places from `start` on of those in which every name `matches`."""
        met = self._all >> start << start
        for name in self._wanted:
            met &= ~self._missed_by(name, _held(parameters, name))
        while met:
            yield (met & -met).bit_length() - 1
            met &= met - 1

    def _missed_by(self, name: str, held: Sequence[Any]) -> int:
        if (key := (name, repr(held))) not in self._missed:
            rules = self._wanted[name].items()
            self._missed[key] = sum(1 << i for i, wanted in rules if not _among(held, wanted))
        return self._missed[key]


def _held(parameters: Mapping[str, Any], name: str) -> list[Any]:
    return [parameters[key] for key in referents(name, parameters)]


def _among(held: Sequence[Any], wanted: Iterable[Any]) -> bool:
    return any(_equal(value, written) for written in wanted for value in held)


def numeric_names(types: Mapping[str, Any]) -> list[str]:
    """Of parameters with these types, those that can hold a number."""
    return [name for name, kind in types.items() if {kind, *get_args(kind)} & {int, float}]


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _equal(value: Any, written: Any) -> bool:
    if is_number(value):
        try:
            return bool(float(written) == value)
        except (TypeError, ValueError, OverflowError):
            return False
    return words(value) == words(written) or (value is None and words(written) == ["null"])


def words(value: Any) -> list[str]:
    """Its parts, in lower case. In a URL, the plus of crop+flip arrives as a space."""
    return re.findall(r"[^\s+,]+", str(value).lower())
