"""Which configurations have collapsed. Their other figures describe a degenerate embedding."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from cltheory_core.metrics import COLLAPSED, LAYERS, Layer, on_layer, on_second_tower
from cltheory_service.collecting import grouped
from cltheory_service.results.labels import describe, distinguishing
from cltheory_service.results.outcome import Outcome

FIGURES = ("embedding_spread", "effective_dimension", "rankme")
_MOST_NAMED = 6


@dataclass(frozen=True)
class Collapse:
    """The seeds of one configuration that collapsed at one layer."""

    name: str
    layer: str
    """With its tower, if that is the second."""
    seeds: int
    measured: int
    figures: list[float | None]
    """Their mean of each of `FIGURES`."""
    untrained: int
    """How many of them had collapsed before any training."""


def collapses(outcomes: Sequence[Outcome], naming: Sequence[str]) -> list[Collapse]:
    """Of one sweep's outcomes, selected without a layer. `naming` tells configurations apart."""
    configurations = grouped(outcomes, lambda outcome: describe(outcome.trial.parameters, naming))
    places = itertools.product(configurations.items(), LAYERS, (False, True))
    found = (_collapse(*one, layer, second=second) for one, layer, second in places)
    return [collapse for collapse in found if collapse.seeds]


def collapse_note(outcomes: Sequence[Outcome]) -> str | None:
    """It names those of these trials that collapsed, if any did."""
    if not (fallen := [outcome for outcome in outcomes if outcome.collapsed]):
        return None
    varying = distinguishing([outcome.trial.parameters for outcome in outcomes])
    names = list(dict.fromkeys(describe(outcome.trial.parameters, varying) for outcome in fallen))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    where = f" ({'; '.join(names[:_MOST_NAMED])}{more})" if varying else ""
    return f"collapsed: {len(fallen)} of {len(outcomes)} trials{where}, which still count"


def _collapse(name: str, seeds: Sequence[Outcome], layer: Layer, *, second: bool) -> Collapse:
    other = None if layer == "embedding" else layer
    flag, *names = (
        on_layer(on_second_tower(m) if second else m, other) for m in (COLLAPSED, *FIGURES)
    )
    fallen = [outcome for outcome in seeds if outcome.values.get(flag)]
    figures = ([o.values[name] for o in fallen if name in o.values] for name in names)
    return Collapse(
        name,
        f"second tower's {layer}" if second else layer,
        seeds=len(fallen),
        measured=sum(flag in outcome.values for outcome in seeds),
        figures=[fmean(values) if values else None for values in figures],
        untrained=sum(bool(outcome.control.get(flag)) for outcome in fallen),
    )
