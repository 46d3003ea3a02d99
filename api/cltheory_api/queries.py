"""A question's options, from how Python gives them to how a query writes them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

Ends: TypeAlias = tuple[float | None, float | None]
Ranges: TypeAlias = Mapping[str, Ends] | Ends | list[str] | str | None
Places: TypeAlias = Iterable[Mapping[str, float] | float | str] | float | str | None


def written_axes(by: str | Sequence[str]) -> str:
    return by if isinstance(by, str) else ",".join(by)


def written_ranges(ranges: Ranges) -> list[str]:
    if isinstance(ranges, tuple):
        ranges = {"": ranges}
    if isinstance(ranges, Mapping):
        return [f"{axis}:{low or ''}..{high or ''}" for axis, (low, high) in ranges.items()]
    return [ranges] if isinstance(ranges, str) else ranges or []


def written_places(predict: Places) -> list[str]:
    several = isinstance(predict, Iterable) and not isinstance(predict, str | Mapping)
    places: Any = predict if several else [predict]
    return [_written_place(place) for place in places if place is not None]


def _written_place(place: Any) -> str:
    named = isinstance(place, Mapping)
    return ",".join(f"{axis}:{value}" for axis, value in place.items()) if named else str(place)
