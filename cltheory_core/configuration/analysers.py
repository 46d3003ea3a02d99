"""Choosing analysers by name, and finding the analyser behind a metric."""

from collections.abc import Mapping, Sequence
from typing import Any

from cltheory_core.analysers.base import Analyser
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import LAYERS, Metric, without_variant
from cltheory_core.objectives.base import Objective
from cltheory_core.part import BUILT_IN
from cltheory_core.plugins.package import PACKAGE
from cltheory_core.plugins.stored_metrics import traced_metrics
from cltheory_core.problems import (
    CATALOG,
    InvalidInput,
    list_choices,
    near_misses,
    refusal,
    suggest,
)
from cltheory_core.registry import absent_plugin, chosen_parts, parts
from cltheory_core.training import convergence

_VARIANTS = (*LAYERS, "train", "validation", "test", "tower2")


def analysers_named(choices: Mapping[str, Mapping[str, Any]]) -> list[Analyser]:
    """The analysers with these names and options. Raises `InvalidInput`."""
    absent = (absent_plugin(f"analysers.{n}", n, o.get(PACKAGE)) for n, o in choices.items())
    if problems := [problem for problem in absent if problem]:
        raise InvalidInput(*problems)
    known: Mapping[str, type[Analyser]] = parts(Analyser)
    return chosen_parts(known, choices, place="analysers.")


def default_choices(configs: Sequence[TrialConfig] = ()) -> dict[str, dict[str, Any]]:
    """What a spec of these trials asks for, if it names no analysers.

    One theory's own analysers run where a trial has its parts, and a plug-in's only where named.
    """
    known: Mapping[str, type[Analyser]] = parts(Analyser)
    return {name: {} for name, analyser in known.items() if analyser.is_usual(configs)}


def default_analysers(configs: Sequence[TrialConfig] = ()) -> list[Analyser]:
    return analysers_named(default_choices(configs))


def suited(analysers: list[Analyser], config: TrialConfig) -> list[Analyser]:
    return [analyser for analyser in analysers if analyser.lacks(config) is None]


def check_suitability(
    analysers: Sequence[Analyser], configs: Sequence[TrialConfig], *, named: bool
) -> list[str]:
    """Warns of any that suits only some. Raises `InvalidInput` if a `named` one suits none."""
    warnings = []
    for analyser in analysers:
        lacking = [lack for config in configs if (lack := analyser.lacks(config))]
        field = f"analysers.{analyser.name}"
        if 0 < len(lacking) < len(configs):
            warnings.append(
                f"{field}: left out of {len(lacking)} of {len(configs)} configurations, "
                f"because it needs {lacking[0]}"
            )
        elif lacking and named:
            raise refusal(field, f"needs {lacking[0]}", "provide that, or remove it")
    return warnings


def metric_named(name: str, field: str = "metric") -> tuple[Metric, str | None]:
    """The metric, or the one that `name` is a variant of, and its analyser's name."""
    known = all_metrics()
    if (found := known.get(without_variant(name))) is None:
        if its := [metric for metric, (_, owner) in known.items() if owner == name]:
            raise refusal(field, "is an analyser, not a metric", list_choices(its, CATALOG))
        raise refusal(field, "unknown", suggest(name, known, CATALOG))
    for word in {*name.split(":")[1:]} - {*_VARIANTS} if found[1] in BUILT_IN else ():
        if meant := near_misses(word, _VARIANTS):
            raise refusal(field, f"has the unknown suffix :{word}", f"did you mean :{meant[0]}?")
    return found


def all_metrics() -> dict[str, tuple[Metric, str | None]]:
    """Every metric by name, with the name of its analyser, or None for a training curve."""
    analysers: Mapping[str, type[Analyser]] = parts(Analyser)
    objectives: Mapping[str, type[Objective]] = parts(Objective)
    known = {
        **{m.name: (m, name) for name, analyser in analysers.items() for m in analyser.metrics},
        **{m.name: (m, None) for objective in objectives.values() for m in objective.curves},
        **{m.name: (m, None) for m in convergence.METRICS},
    }
    return known | {name: one for name, one in traced_metrics().items() if name not in known}


def measurers(name: str) -> list[str | None]:
    """As `metric_named` gives it, then any plug-in that stored values under this name."""
    metric, owner = metric_named(name)
    return list(dict.fromkeys([owner, traced_metrics().get(metric.name, (metric, owner))[1]]))
