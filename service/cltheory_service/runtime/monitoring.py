"""Whether the service's dependencies answer, and its state for Prometheus, read at each scrape."""

import functools
import os
import ssl
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import get_args

import httpx
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from cltheory_service.records import SweepState, TrialState
from cltheory_service.runtime import disk
from cltheory_service.service import SweepService
from cltheory_service.store import outbox, sweeps
from cltheory_service.store.progress import census


def check_dependencies(service: SweepService) -> dict[str, str]:
    """`ok`, or what went wrong, for `disk`, `sql`, `storage`, `ray` and `mlflow`."""
    return {
        "disk": _outcome(service.state.check_room),
        "sql": _outcome(lambda: outbox.backlog(service.db)),
        "storage": _outcome(service.state.storage.ping),
        "ray": _outcome(service.nodes),
        "mlflow": _outcome(lambda: ask_mlflow(service.tracking_url)),
    }


def ask_mlflow(url: str) -> None:
    """MLflow's own /health stays green without its database, and for a Host that it refuses."""
    user, token = (os.environ.get(f"MLFLOW_TRACKING_{name}") for name in ("USERNAME", "TOKEN"))
    httpx.get(
        f"{url}/api/2.0/mlflow/experiments/search?max_results=1",
        auth=(user, os.environ.get("MLFLOW_TRACKING_PASSWORD", "")) if user else None,
        headers={"Authorization": f"Bearer {token}"} if token else {},
        verify=_trusted(),
        trust_env=False,
    ).raise_for_status()


@functools.cache
def _trusted() -> ssl.SSLContext:
    return ssl.create_default_context(cafile=os.environ.get("MLFLOW_TRACKING_SERVER_CERT_PATH"))


def _outcome(check: Callable[[], object]) -> str:
    try:
        check()
    except Exception as error:
        return str(error) or type(error).__name__
    return "ok"


class Gauges(Collector):
    def __init__(self, service: SweepService) -> None:
        self._service = service

    def collect(self) -> Iterator[GaugeMetricFamily]:
        db, checks = self._service.db, check_dependencies(self._service)
        working = {name: int(outcome == "ok") for name, outcome in checks.items()}
        yield _labelled("up", "Whether each part works.", "part", working)
        free = disk.free_bytes(*self._service.state.folders)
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
