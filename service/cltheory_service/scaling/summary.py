"""A sweep's headline questions, for somebody who has not asked a question yet."""

from collections.abc import Sequence
from typing import Any

from cltheory_core.configuration.analysers import all_metrics
from cltheory_core.metrics import Metric, shown_variants
from cltheory_core.objectives.base import LOSS
from cltheory_core.parameter_names import ALIASES
from cltheory_service.records import Sweep
from cltheory_service.results.matching import is_number
from cltheory_service.results.outcome import Outcome
from cltheory_service.results.quantity import quantity
from cltheory_service.results.vocabulary import Vocabulary
from cltheory_service.scaling.question import Question
from cltheory_service.spec.model import Spec, parse
from cltheory_service.spec.ties import linked_to

_MOST_COLUMNS = 8


def headlines(sweep: Sweep, outcomes: Sequence[Outcome]) -> list[Question]:
    """The spec's own metric and each headline one that was measured, by the axes that vary."""
    if sweep.imported:
        return _of_a_table(sweep)
    measured = {name for outcome in outcomes for name in outcome.values}
    chosen = [sweep.spec["metric"]["name"]] if sweep.spec.get("metric") else []
    asked = [*(parse(Spec, sweep.definition).analysers or ())]
    shown = [one for one in all_metrics().values() if one[0].headline]
    for metric, _ in sorted(shown, key=lambda one: _place(one[0], one[1], asked)):
        chosen += shown_variants(metric.name)
    names = [one for one in map(quantity, dict.fromkeys(chosen)) if {*one.metrics} <= measured]
    by = [axis for axis in ("d", "N") if axis in sweep.varying] or _other_axis(sweep, outcomes)
    if "N" in linked_to(sweep.definition, "d"):
        by = by[:1]  # Together they are one axis.
    return [Question(name, by) for name in names or [quantity(LOSS.name)]]


def _of_a_table(sweep: Sweep) -> list[Question]:
    """Its first columns of results, by d and N, or else by the first number that varies."""
    columns, names = sweep.definition["columns"], Vocabulary.of([sweep], registered=False)
    axes = [name for name in columns["numbers"] if name in sweep.varying]
    by = [axis for axis in axes if ALIASES.get(axis, axis) in ("d", "N")] or axes[:1]
    metrics = columns["metrics"][:_MOST_COLUMNS] if by else ()
    return [Question(quantity(metric, names=names), by) for metric in metrics]


def _other_axis(sweep: Sweep, outcomes: Sequence[Outcome]) -> list[str]:
    """The first number that the spec sweeps and every trial has, or else d."""
    for name in (name for name in sweep.varying if name in sweep.definition["parameters"]):
        swept = isinstance(sweep.definition["parameters"][name], list | dict)
        if swept and all(is_number(outcome.trial.parameters.get(name)) for outcome in outcomes):
            return [name]
    return ["d"]


def _place(metric: Metric, analyser: str | None, asked: list[Any]) -> tuple[int, bool, bool, bool]:
    """In the order of the spec's analysers. Then accuracies, exact laws, rates and the rest."""
    law, order = metric.law, [*asked, analyser].index(analyser)
    return (
        order,
        not metric.is_share,
        law is None or law.at_dimension is None,
        law is None or not law.exponents,
    )
