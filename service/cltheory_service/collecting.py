"""Grouping and thinning, for items of any kind."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

ItemT = TypeVar("ItemT")
KeyT = TypeVar("KeyT")


def distinct_values(trials: Iterable[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Of each parameter, among the trials that have it."""
    seen: dict[str, dict[Any, None]] = {}
    for parameters in trials:
        for name, value in parameters.items():
            seen.setdefault(name, {})[value] = None
    return {name: list(values) for name, values in seen.items()}


def grouped(items: Iterable[ItemT], key: Callable[[ItemT], KeyT]) -> dict[KeyT, list[ItemT]]:
    """Unlike `itertools.groupby`, it needs no sorting, and keeps the order of first appearance."""
    groups: dict[KeyT, list[ItemT]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def spread(items: Sequence[ItemT], most: int) -> list[ItemT]:
    """All of them, or so many from the first to the last. The first few would be much alike."""
    if len(items) <= most:
        return list(items)
    return [items[round(index * (len(items) - 1) / max(most - 1, 1))] for index in range(most)]
