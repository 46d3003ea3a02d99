"""The space that a spec's parameters span: all its points, or random ones."""

import bisect
import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cltheory_core.problems import CATALOG, InvalidInput, Problem, refusal, suggest
from cltheory_service.results.matching import numeric_names
from cltheory_service.spec.model import MAX_TRIALS, Choice, Spec, parse
from cltheory_service.spec.ranges import Range
from cltheory_service.spec.ties import Tie, read_tie

Point = Mapping[str, float]
"""For each axis, the place in its list of values, or the quantile of its range."""


@dataclass(frozen=True)
class Axis:
    """One parameter, or several whose lists are paired."""

    names: tuple[str, ...]
    values: Sequence[tuple[Any, ...]] = ()
    weights: Sequence[float] | None = None
    range: Range | None = None
    whole: bool = False
    """Whether the range is of a parameter that takes whole numbers."""

    @property
    def key(self) -> str:
        return self.names[0]

    def at(self, coordinate: float) -> dict[str, Any]:
        if self.range is None:
            return dict(zip(self.names, self.values[int(coordinate)], strict=True))
        return {self.key: _rounded(self.range.at(coordinate), self.whole)}

    def coordinate(self, quantile: float) -> float:
        if self.range is not None:
            return quantile
        if self.weights is None:
            return int(quantile * len(self.values))
        bounds = list(itertools.accumulate(self.weights))
        return bisect.bisect(bounds, quantile * bounds[-1])


class Space:
    """Raises `InvalidInput`. `types` has each parameter's."""

    def __init__(self, spec: Spec, types: Mapping[str, Any]) -> None:
        self._spec, self._types = spec, types
        self._numeric = numeric_names(types)
        self.ties: dict[str, Tie] = {}
        self.cautions: dict[str, str] = {}
        """By place in the spec."""
        axes, problems = {}, list[Problem]()
        for name, written in spec.parameters.items():
            try:
                if name in self._numeric and (tie := read_tie(name, written)):
                    self.ties[name] = self._checked(name, tie)
                else:
                    axes[name] = self._axis(name, written)
            except InvalidInput as error:
                problems += error.problems
            if sum(len(axis.values) for axis in axes.values()) > 3 * MAX_TRIALS:
                cause = f"these give more than {MAX_TRIALS:,} trials"
                raise refusal("parameters", cause, "use fewer values")
        if problems:
            raise InvalidInput(*problems)
        for names in spec.together:
            paired = _paired(names, axes)
            axes = {
                n: paired if n == names[0] else a for n, a in axes.items() if n not in names[1:]
            }
        self.axes = list(axes.values())

    @property
    def size(self) -> float:
        return math.prod(math.inf if axis.range else len(axis.values) for axis in self.axes)

    @property
    def swept(self) -> list[str]:
        return [n for axis in self.axes if axis.range or axis.values[1:] for n in axis.names]

    def values_at(self, point: Point) -> dict[str, Any]:
        values = {n: value for axis in self.axes for n, value in axis.at(point[axis.key]).items()}
        return values | self.ties

    def grid(self) -> Iterator[Point]:
        keys = [axis.key for axis in self.axes]
        for places in itertools.product(*(range(len(axis.values)) for axis in self.axes)):
            yield dict(zip(keys, places, strict=True))

    def random_point(self, *label: int) -> Point:
        """It depends on the search's seed, the label and each axis's name, and on nothing else."""
        seed = self._spec.search_seed
        return {axis.key: axis.coordinate(uniform(seed, axis.key, *label)) for axis in self.axes}

    def extremes(self) -> Iterator[Point]:
        """Each listed value and each end of a range, in turn, at one point of the other axes."""
        base = self.random_point(0)
        for axis in self.axes:
            ends = [0, 1] if axis.range and axis.range.bounded else []
            yield from ({**base, axis.key: at} for at in (*ends, *range(len(axis.values))))

    def _checked(self, name: str, tie: Tie) -> Tie:
        for source in (source for source in tie.sources if source not in self._numeric):
            cause = f"is no number, and {source} is no numeric parameter for it to follow"
            raise refusal(f"parameters.{name}", cause, suggest(source, self._numeric, CATALOG))
        return tie

    def _axis(self, name: str, written: Any) -> Axis:
        place, whole = f"parameters.{name}", self._types[name] is int
        if not isinstance(written, dict):
            written = {"values": written if isinstance(written, list) else [written]}
        if not written.keys() & Choice.model_fields.keys() - {"distribution"}:
            return self._ranged(name, written, whole)
        choice = parse(Choice, written, place)
        values = [(value,) for value in choice.values or [choice.value]]
        if choice.probabilities and self._spec.method != "random":
            self.cautions[place] = "probabilities count only in random draws"
        return Axis((name,), values, choice.probabilities)

    def _ranged(self, name: str, written: dict[str, Any], whole: bool) -> Axis:
        place = f"parameters.{name}"
        if not written.keys() & Range.model_fields.keys():
            fix = "give value, values, or min and max; a part's option has a dot, as in dataset.dim"
            raise refusal(place, "is neither a value, a list nor a range", fix)
        if written.keys() == {"min", "max"} and (whole or all(map(_is_whole, written.values()))):
            written = written | {"distribution": "int_uniform"}
        spread = parse(Range, written, place)
        if caution := spread.caution(whole):
            self.cautions[place] = caution
        if self._spec.method != "grid" and not spread.count:
            return Axis((name,), range=spread, whole=whole)
        if (listed := spread.listed(MAX_TRIALS)) is None:
            fix = "add a count of values, or use method: random or bayes"
            raise refusal(place, "is a continuous range, which no grid can list", fix)
        return Axis((name,), [(_rounded(value, whole),) for value in listed])


def uniform(*label: object) -> float:
    """In [0, 1), from a hash, so that no library's generator can change it."""
    digest = hashlib.sha256("/".join(map(str, label)).encode()).digest()
    return (int.from_bytes(digest[:8], "big") >> 11) / (1 << 53)


def _paired(names: Sequence[str], axes: Mapping[str, Axis]) -> Axis:
    for name in names:
        if (
            name not in axes
            or axes[name].range
            or len(axes[name].names) > 1
            or names.count(name) > 1
        ):
            fix = "give it a list under `parameters`, and name it once"
            raise refusal("together", f"{name} has no list of its own", fix)
    if len(lengths := {len(axes[name].values) for name in names}) > 1:
        cause = f"{' and '.join(names)} have from {min(lengths)} to {max(lengths)} values"
        raise refusal("together", cause, "give each the same number")
    rows = zip(*(axes[name].values for name in names), strict=True)
    weights = {tuple(given) for name in names if (given := axes[name].weights)}
    if len(weights) > 1:
        raise refusal("together", "its members' probabilities differ", "give them once")
    return Axis(tuple(names), [sum(row, ()) for row in rows], min(weights, default=None))


def _is_whole(written: Any) -> bool:
    """As it is written: 1.0 is not."""
    return str(written).strip().lstrip("-").isdigit()


def _rounded(value: float, whole: bool) -> float:
    return round(value) if whole and math.isfinite(value) else value
