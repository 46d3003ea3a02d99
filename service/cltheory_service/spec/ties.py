"""Axes that move together. A formula such as `4 * d` is matched as a pattern, and never run."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cltheory_core.parameter_names import ALIASES, PART_PARAMETERS

_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_FORMULA = re.compile(
    rf"(?:(?P<before>{_NUMBER})(?P<sign>[*/])?)?"
    rf"(?P<name>[A-Za-z][\w.]*)(?:(?:\^|\*\*)(?P<power>-?{_NUMBER}))?"
    rf"(?:\*(?P<after>{_NUMBER}))?(?:/(?P<divisor>{_NUMBER}))?"
)
_LONGEST = 100


@dataclass(frozen=True)
class Tie:
    """factor * source^power"""

    source: str
    factor: float
    power: float

    def of(self, value: float) -> float:
        try:
            return float(f"{self.factor * math.pow(value, self.power):.12g}")
        except (ValueError, OverflowError):
            return math.inf  # No parameter accepts it.


def read_tie(name: str, written: Any) -> Tie | None:
    """None unless it is text in the form of a formula, for a parameter that names no part."""
    if isinstance(written, dict) and written.keys() == {"value"}:
        written = written["value"]
    if name in PART_PARAMETERS or not isinstance(written, str) or len(written) > _LONGEST:
        return None
    text = "".join(written.split())
    if (
        re.fullmatch(f"{_NUMBER}|(?i:inf|infinity)", text)
        or (found := _FORMULA.fullmatch(text)) is None
    ):
        return None
    before, power, after, divisor = (
        float(found[g] or 1) for g in ("before", "power", "after", "divisor")
    )
    factor = before * after / divisor if divisor else math.inf
    power = -power if found["sign"] == "/" else power
    return Tie(ALIASES.get(found["name"], found["name"]), factor, power)


def groups(together: Any) -> Any:
    """`together` lists groups of names, or just the names of one group."""
    one_group = isinstance(together, list) and together and isinstance(together[0], str)
    return [together] if one_group else together


def links(definition: Mapping[str, Any]) -> Iterator[tuple[list[str], Any]]:
    """Each set of a stored sweep's parameters that move together, and the rule by which they do."""
    parameters = definition["parameters"]
    for names in groups(definition.get("together", [])):
        yield names, {name: parameters[name] for name in names}
    for name, written in parameters.items():
        if tie := read_tie(name, written):
            yield [name, tie.source], [name, tie.source, tie.factor, tie.power]


def linked_to(definition: Mapping[str, Any], name: str) -> set[str]:
    """All that moves with this parameter, even by way of another."""
    return moved_by([name], [(set(names), set(names)) for names, _ in links(definition)])


def moved_by(names: Iterable[str], causes: Sequence[tuple[set[str], set[str]]]) -> set[str]:
    """These, and all that they move. In each pair, any of the first moves all of the second."""
    moving = set(names)
    while more := {key for cause, effect in causes if cause & moving for key in effect} - moving:
        moving |= more
    return moving
