"""Names by which a person can recognise a sweep or a trial."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from cltheory_core.naming import PART_PARAMETERS

# Controls but tab and line feed, those that reorder text, and what XML forbids.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")


class _Fixed(Protocol):
    @property
    def fixed(self) -> Mapping[str, Any]: ...


FixedT = TypeVar("FixedT", bound=_Fixed)


def describe(parameters: Mapping[str, Any], names: Iterable[str]) -> str:
    """For example `mlp d=8 N=32`: those of `names` that this trial has."""
    return " ".join(
        str(parameters[name]) if name in PART_PARAMETERS else f"{name}={parameters[name]}"
        for name in names
        if name in parameters
    )


def trial_name(parameters: Mapping[str, Any], seed: int, varying: Iterable[str]) -> str:
    return f"{describe(parameters, varying)} seed={seed}".strip()


def sweep_title(name: str, sweep_id: str) -> str:
    """Names repeat, so the id goes with it."""
    return f"{name} ({sweep_id})"


def distinguishing(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The fewest names, taken in order, that tell these settings apart."""
    names: list[str] = []
    groups = 1
    for name in dict.fromkeys(name for one in settings for name in one):
        keys = {repr([one.get(n) for n in (*names, name)]) for one in settings}
        if len(keys) > groups:
            names, groups = [*names, name], len(keys)
    return names


def short_names(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """For each of these settings, the words that tell it from the others."""
    names = distinguishing(settings)
    return [describe(one, names) for one in settings]


def named(series: Sequence[FixedT]) -> list[tuple[str, FixedT]]:
    """Each series, after the words that tell it from the others."""
    return list(zip(short_names([one.fixed for one in series]), series, strict=True))


def duration(seconds: float) -> str:
    """Roughly, in one unit."""
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


def printable(text: str) -> str:
    """With control characters spelt out, so that users' text cannot command a terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
