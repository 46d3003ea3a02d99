"""Names by which a person knows a sweep, a trial or a series, and notes gathered by name."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from cltheory_core.parameter_names import PART_PARAMETERS, referents
from cltheory_core.training_options import LENGTHS

# Controls but tab and line feed, those that reorder text, and what XML forbids.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])")


class _Fixed(Protocol):
    @property
    def fixed(self) -> Mapping[str, Any]: ...


FixedT = TypeVar("FixedT", bound=_Fixed)
_Group: TypeAlias = Sequence[Mapping[str, Any]]


def spelt(value: object) -> str:
    """A parameter's value, with a null as a spec or a filter writes it."""
    return "null" if value is None else str(value)


def as_text(value: object) -> object:
    """A spreadsheet runs what starts like a formula, unless an apostrophe comes first.

    One that is set to split at semicolons or tabs would start a cell after those too.
    """
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value


def as_chosen(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Without the steps that a length in samples or epochs came to."""
    converted = any(parameters.get(name) for name in LENGTHS)
    return {name: value for name, value in parameters.items() if name != "steps" or not converted}


def describe(parameters: Mapping[str, Any], names: Iterable[str]) -> str:
    """For example `mlp d=8 N=32`: those of `names` that this trial has."""
    return " ".join(
        str(parameters[name]) if name in PART_PARAMETERS else f"{name}={spelt(parameters[name])}"
        for name in names
        if name in parameters
    )


def trial_name(parameters: Mapping[str, Any], seed: int, varying: Iterable[str]) -> str:
    return f"{describe(parameters, varying)} seed={seed}".strip()


def sweep_title(name: str, sweep_id: str) -> str:
    """Names repeat, so the id goes with it."""
    return f"{name} ({sweep_id})"


def distinguishing(settings: Sequence[Mapping[str, Any]], swept: Collection[str] = ()) -> list[str]:
    """The fewest names that tell these settings apart, chosen one at a time.

    What the spec sweeps comes before what follows from it. Of two that tell as much, a word wins
    over a number, since a part or a preset sets numbers and not the other way round.
    """
    seen = dict.fromkeys(name for one in settings for name in one)
    names = [name for name in seen if len(_split([settings], name)) > 1]
    words = {name for name in names if any(isinstance(one.get(name), str) for one in settings)}
    groups, chosen = [settings], set[str]()

    def merit(name: str) -> tuple[bool, bool, int, bool]:
        """One that some lack comes last: `temperature` would leave a loss without it unnamed."""
        whole = [group for group in groups if all(name in one for one in group)]
        gain = len(_split(whole, name)) - len(whole)
        return gain > 0, name in swept, gain, name in words

    while useful := [name for name in names if len(_split(groups, name)) > len(groups)]:
        chosen.add(best := max(useful, key=merit))
        groups = _split(groups, best)
    return [name for name in names if name in chosen]


def _split(groups: Iterable[_Group], name: str) -> list[_Group]:
    parts = defaultdict(list)
    for index, group in enumerate(groups):
        for one in group:
            parts[index, repr(one.get(name))].append(one)
    return [*parts.values()]


def short_names(settings: Sequence[Mapping[str, Any]], swept: Collection[str] = ()) -> list[str]:
    """For each of these settings, the words that tell it from the others."""
    names = distinguishing(settings, swept)
    return [describe(one, names) for one in settings]


def named(series: Sequence[FixedT], swept: Collection[str] = ()) -> list[tuple[str, FixedT]]:
    """Each series, after the words that tell it from the others."""
    return list(zip(short_names([one.fixed for one in series], swept), series, strict=True))


def duration(seconds: float) -> str:
    """Roughly, in one unit."""
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


def printable(text: str) -> str:
    """With control characters spelt out, so that users' text cannot command a terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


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


def swept_names(definition: Mapping[str, Any], parameters: Mapping[str, Any]) -> set[str]:
    """Those of a trial's parameters to which its spec gives a list or a range."""
    several = [
        name
        for name, written in definition["parameters"].items()
        if isinstance(written, list) or (isinstance(written, dict) and "value" not in written)
    ]
    return {key for name in several for key in referents(name, parameters)}
