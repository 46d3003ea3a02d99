"""A sweep's headline answers, for somebody who has not asked a question yet."""

from __future__ import annotations

from cltheory_core.analysers.selection import all_metrics
from cltheory_core.metrics import Metric
from cltheory_core.objectives.base import LOSS
from cltheory_service.results import Selection, select
from cltheory_service.scaling.answers import Scaling
from cltheory_service.scaling.query import SCALING_AXES, scaling
from cltheory_service.store.database import Database
from cltheory_service.store.records import Sweep


def summarise(db: Database, sweep: Sweep) -> list[Scaling]:
    """The spec's own metric and each headline one that was measured, by the axes that vary."""
    outcomes = list(select(db, Selection(sweeps=[sweep.id])))
    measured = {name for outcome in outcomes for name in outcome.values}
    chosen = [sweep.spec["metric"]["name"]] if sweep.spec.get("metric") else []
    headlines = [metric for metric, _ in all_metrics().values() if metric.headline]
    chosen += [metric.name for metric in sorted(headlines, key=_least_theory_last)]
    names = [name for name in dict.fromkeys(chosen) if name in measured] or [LOSS.name]
    by = [axis for axis in SCALING_AXES if axis in sweep.varying] or ["d"]
    return [scaling(outcomes, name, by) for name in names]


def _least_theory_last(metric: Metric) -> tuple[bool, bool]:
    """Exact laws, then rates, then the rest."""
    law = metric.law
    return law is None or law.at_dimension is None, law is None or not law.exponents
