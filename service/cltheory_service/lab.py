"""What a front end works with: the stored state, and the cluster that adds to it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from cltheory_service.cluster import Cluster
from cltheory_service.datasets import Datasets
from cltheory_service.home import Home
from cltheory_service.settings import Settings
from cltheory_service.spec.document import read_document
from cltheory_service.spec.plan import CheckedSpec
from cltheory_service.store import sweeps
from cltheory_service.store.database import Database
from cltheory_service.store.records import Plan, Sweep
from cltheory_workers.storage import Storage


@dataclass(frozen=True)
class Archive:
    """An open home."""

    home: Home
    db: Database
    storage: Storage
    datasets: Datasets

    def check(self, content: bytes) -> CheckedSpec:
        return CheckedSpec(read_document(content), self.datasets.for_specs())


@contextlib.contextmanager
def open_archive(settings: Settings) -> Iterator[Archive]:
    """Claim the home, and create or upgrade its database."""
    home = Home(settings.home)
    with home.claim(), contextlib.closing(Database(home.database_url)) as db:
        db.migrate()
        storage = Storage(home.storage)
        yield Archive(home, db, storage, Datasets(db, storage, settings.max_upload_bytes))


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

    def experiment_url(self, sweep: Sweep) -> str:
        """The sweep's page in MLflow, or the list of them all until the mirror has made it."""
        page = f"/{sweep.mlflow_experiment_id}/runs" if sweep.mlflow_experiment_id else ""
        return f"{self.mlflow_url}/#/experiments{page}?workflowType=machine_learning"
