"""A sweep's headline answers, for somebody who has not asked a question yet."""

from collections.abc import Sequence
from typing import Any

from cltheory_core.configuration.analysers import all_metrics
from cltheory_core.metrics import Metric, shown_variants
from cltheory_core.objectives.base import LOSS
from cltheory_service.records import Sweep
from cltheory_service.results.matching import is_number
from cltheory_service.results.select import Outcome
from cltheory_service.scaling.query import scaling
from cltheory_service.scaling.question import Question
from cltheory_service.scaling.schemas import Scaling
from cltheory_service.spec.model import Spec, parse
from cltheory_service.spec.ties import linked_to


def summarise(sweep: Sweep, outcomes: Sequence[Outcome]) -> list[Scaling]:
    """The spec's own metric and each headline one that was measured, by the axes that vary."""
    measured = {name for outcome in outcomes for name in outcome.values}
    chosen = [sweep.spec["metric"]["name"]] if sweep.spec.get("metric") else []
    asked = [*(parse(Spec, sweep.definition).analysers or ())]
    headlines = [one for one in all_metrics().values() if one[0].headline]
    for metric, _ in sorted(headlines, key=lambda one: _place(one[0], one[1], asked)):
        chosen += shown_variants(metric.name)
    names = [name for name in dict.fromkeys(chosen) if name in measured] or [LOSS.name]
    by = [axis for axis in ("d", "N") if axis in sweep.varying] or _other_axis(sweep, outcomes)
    if "N" in linked_to(sweep.definition, "d"):
        by = by[:1]  # Together they are one axis.
    return [scaling(outcomes, Question(name, by)) for name in names]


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
