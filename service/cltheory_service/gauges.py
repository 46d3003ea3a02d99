"""The state of the service, for Prometheus. It is read from SQL at each scrape."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from cltheory_service import disk
from cltheory_service.health import check_dependencies
from cltheory_service.lab import Lab
from cltheory_service.store import outbox, sweeps
from cltheory_service.store.progress import census
from cltheory_service.store.records import SweepState, TrialState


class Gauges(Collector):
    def __init__(self, lab: Lab) -> None:
        self._lab = lab

    def collect(self) -> Iterator[GaugeMetricFamily]:
        db, checks = self._lab.db, check_dependencies(self._lab)
        working = {name: int(outcome == "ok") for name, outcome in checks.items()}
        yield _labelled("up", "Whether each part works.", "part", working)
        free = disk.free_bytes(*self._lab.archive.folders)
        yield GaugeMetricFamily("cltheory_disk_free_bytes", "Of the home or the storage.", free)
        if not working["sql"]:
            return
        sweep_counts, trial_counts = census(db)
        for name, states, counts in (
            ("sweeps", SweepState, sweep_counts),
            ("trials", TrialState, trial_counts),
        ):
            yield _labelled(name, "By state.", "state", dict.fromkeys(get_args(states), 0) | counts)
        slots = Counter[str]()
        for sweep in sweeps.open_sweeps(db):
            slots[sweep.owner] += sweep.slots
        yield _labelled("slots", "Packs that each user may run at once.", "user", slots)
        behind, lag = outbox.backlog(db), outbox.lag(db)
        yield GaugeMetricFamily(
            "cltheory_mlflow_backlog", "Trials with unmirrored changes.", behind
        )
        yield GaugeMetricFamily("cltheory_mlflow_lag_seconds", "Age of the oldest of them.", lag)


def _labelled(name: str, meaning: str, label: str, values: Mapping[str, int]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"cltheory_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
