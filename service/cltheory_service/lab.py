"""What a front end works with: the stored state, and the cluster that adds to it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from cltheory_service.cluster import Cluster
from cltheory_service.datasets import Datasets
from cltheory_service.errors import Conflict
from cltheory_service.home import Home
from cltheory_service.reports.cache import Reports
from cltheory_service.settings import Settings
from cltheory_service.spec.document import read_document
from cltheory_service.spec.model import MAX_TRIALS, AnalysisRequest, parse
from cltheory_service.spec.plan import CheckedSpec
from cltheory_service.spec.reanalysis import plan_analyses
from cltheory_service.store import analyses, sweeps, trials
from cltheory_service.store.database import Database
from cltheory_service.store.records import OPEN, Plan, Sweep
from cltheory_workers.storage import Storage


@dataclass(frozen=True)
class Archive:
    """An open home."""

    home: Home
    db: Database
    storage: Storage
    datasets: Datasets
    reports: Reports

    def check(self, content: bytes) -> CheckedSpec:
        return CheckedSpec(read_document(content), self.datasets.for_specs())


@contextlib.contextmanager
def open_archive(settings: Settings) -> Iterator[Archive]:
    """Claim the home, and create or upgrade its database."""
    home = Home(settings.home)
    with home.claim(), contextlib.closing(Database(home.database_url)) as db:
        db.migrate()
        storage = Storage(home.storage)
        datasets = Datasets(db, storage, settings.max_upload_bytes)
        yield Archive(home, db, storage, datasets, Reports(db, storage))


@dataclass(frozen=True)
class Lab:
    archive: Archive
    cluster: Cluster
    ray_url: str
    mlflow_url: str

    @property
    def db(self) -> Database:
        return self.archive.db

    def plan(self, content: bytes) -> Plan:
        """What this spec would run. Nothing is stored."""
        return self.archive.check(content).plan(self.cluster.nodes())

    def submit(self, content: bytes, idempotency_key: str | None = None) -> Sweep:
        if idempotency_key is not None and (
            earlier := sweeps.replayed(self.db, idempotency_key, read_document(content))
        ):
            return earlier
        return sweeps.create(self.db, self.plan(content), idempotency_key)

    def analyse(self, sweep_id: str, content: bytes) -> None:
        """Queue the analyses that this request asks for and the sweep's finished trials lack."""
        sweep = sweeps.get(self.db, sweep_id)
        request = parse(AnalysisRequest, read_document(content) if content.strip() else {})
        if sweep.state in OPEN:
            raise Conflict(f"{sweep_id} is {sweep.state}; wait until it ends, or cancel it")
        stored = trials.of_sweep(self.db, sweep_id, limit=MAX_TRIALS)
        if not (finished := [trial for trial in stored if trial.state == "finished"]):
            raise Conflict(f"{sweep_id} has no finished trial, and so no weights to analyse")
        if planned := plan_analyses(request, finished, self.archive.datasets):
            analyses.request(self.db, sweep, planned)

    @property
    def jobs_url(self) -> str:
        return f"{self.ray_url}/#/jobs"

    def run_url(self, sweep: Sweep, run_id: str) -> str:
        return f"{self.mlflow_url}/#/experiments/{sweep.mlflow_experiment_id}/runs/{run_id}"

    def experiment_url(self, sweep: Sweep) -> str:
        """The sweep's page in MLflow, or the list of them all until the mirror has made it."""
        page = f"/{sweep.mlflow_experiment_id}/runs" if sweep.mlflow_experiment_id else ""
        return f"{self.mlflow_url}/#/experiments{page}?workflowType=machine_learning"
