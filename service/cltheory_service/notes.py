"""The notes of many series, gathered so that a reader meets each one once."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

Gathered: TypeAlias = dict[str, list[str]]
"""Each note with the names of those that have it, or with none if they all do."""


def gather(named: Iterable[tuple[str, Sequence[str]]]) -> Gathered:
    """Of names, each with its notes."""
    everyone, holders = list(named), defaultdict(list)
    for name, notes in everyone:
        for note in dict.fromkeys(notes):
            holders[note].append(name)
    return {note: names if len(names) < len(everyone) else [] for note, names in holders.items()}


def shared(tables: Sequence[Mapping[str, list[str]]]) -> Gathered:
    """What each of these says, and of the same names."""
    first = tables[0] if tables else {}
    return {n: names for n, names in first.items() if all(t.get(n) == names for t in tables)}
