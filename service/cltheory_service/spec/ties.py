"""Axes that move together, by a formula such as `4 * d` or by `together`."""

import contextlib
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cltheory_core.parameter_names import ALIASES, PART_PARAMETERS
from cltheory_core.problems import InvalidInput
from cltheory_service.results.expression import NUMBER, Expression, parse_expression


@dataclass(frozen=True)
class Tie:
    """A parameter that is an expression of others."""

    expression: Expression

    @property
    def sources(self) -> list[str]:
        return self.expression.names

    @property
    def rule(self) -> list[Any]:
        """For a multiple of a power: its source, factor and power, however it is spelled."""
        if not self.sources[1:] and (power := self.expression.degree()) is not None:
            return [*self.sources, float(self.expression({self.sources[0]: 1})), float(power)]
        return [repr(self.expression)]

    def of(self, values: Mapping[str, float]) -> float:
        """Infinite where it is undefined, which no parameter accepts."""
        value = float(self.expression(values))
        if len(self.rule) == 3:  # So that every spelling rounds alike.
            source, factor, power = self.rule
            with contextlib.suppress(ValueError, OverflowError):
                value = factor * math.pow(values[source], power)
        return float(f"{value:.12g}") if math.isfinite(value) else math.inf


def read_tie(name: str, written: Any) -> Tie | None:
    """None unless it is text that names a parameter. Raises `InvalidInput` if that is malformed."""
    if isinstance(written, dict) and written.keys() == {"value"}:
        written = written["value"]
    if name in PART_PARAMETERS or not isinstance(written, str):
        return None
    text = written.strip()
    if not re.search(r"[^\W\d_eE]|(?<![\d.])[eE]", text) or text.lower() in ("inf", "infinity"):
        return None
    text = re.sub(rf"^((?>{NUMBER}))\s*(?=[A-Za-z])", r"\1*", text)  # As in `4d`.
    expression = parse_expression(text, f"parameters.{name}")
    return Tie(expression.renamed(lambda one: ALIASES.get(one, one))) if expression.names else None


def groups(together: Any) -> Any:
    """`together` lists groups of names, or just the names of one group."""
    one_group = isinstance(together, list) and together and isinstance(together[0], str)
    return [together] if one_group else together


def links(definition: Mapping[str, Any]) -> Iterator[tuple[list[str], list[str], Any]]:
    """Of a stored sweep: some parameters, those that any of them moves, and by what rule."""
    parameters = definition["parameters"]
    for names in groups(definition.get("together", [])):
        yield names, names, {name: parameters[name] for name in names}
    for name, written in parameters.items():
        with contextlib.suppress(InvalidInput):  # It is a parameter that takes text.
            if tie := read_tie(name, written):
                # One source and its formula are one axis. Two sources do not move each other.
                both = [name, *tie.sources]
                moving, moved = (tie.sources, [name]) if tie.sources[1:] else (both, both)
                yield moving, moved, [name, *tie.rule]


def linked_to(definition: Mapping[str, Any], name: str) -> set[str]:
    """All that moves with this parameter, even by way of another."""
    return moved_by([name], [({*moving}, {*moved}) for moving, moved, _ in links(definition)])


def moved_by(names: Iterable[str], causes: Sequence[tuple[set[str], set[str]]]) -> set[str]:
    """These, and all that they move. In each pair, any of the first moves all of the second."""
    moving = set(names)
    while more := {key for cause, effect in causes if cause & moving for key in effect} - moving:
        moving |= more
    return moving
