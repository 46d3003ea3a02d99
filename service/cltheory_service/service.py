"""What a front end works with: the stored state, and the cluster that adds to it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass

from cltheory_service.cluster.resources import Cluster
from cltheory_service.errors import Conflict
from cltheory_service.records import LOCAL_USER, Plan, Sweep, Trial
from cltheory_service.scheduling.cleanup import tidy
from cltheory_service.scheduling.reuse import find_originals
from cltheory_service.spec.document import read_document
from cltheory_service.spec.expansion import Cell
from cltheory_service.spec.extension import additions, extended
from cltheory_service.spec.model import AnalysisRequest, parse
from cltheory_service.spec.plan import CheckedSpec
from cltheory_service.spec.reanalysis import plan_analyses
from cltheory_service.spec.wandb import without_ignored
from cltheory_service.store import analyses, control, grants, sweeps, trials
from cltheory_service.store.database import Database
from cltheory_service.stored_state import StoredState
from cltheory_workers.storage import StorageError


@dataclass(frozen=True)
class SweepService:
    state: StoredState
    cluster: Cluster
    ray_url: str
    mlflow_url: str
    """Both as a user's browser reaches them."""
    tracking_url: str
    """MLflow, as the service reaches it."""

    @property
    def db(self) -> Database:
        return self.state.db

    def plan(self, spec: bytes | CheckedSpec) -> Plan:
        """What this spec would run. Nothing is stored."""
        checked = self.state.check(spec) if isinstance(spec, bytes) else spec
        return checked.plan(self.cluster.nodes(), functools.partial(find_originals, self.db))

    def plan_growth(
        self,
        sweep: Sweep,
        checked: CheckedSpec,
        stored: Sequence[Trial],
        chosen: Sequence[Cell] = (),
    ) -> Plan:
        """What the sweep lacks of this spec, on the resources that it has."""
        originals = functools.partial(find_originals, self.db)
        nodes, resources = self.cluster.nodes(), sweep.resources
        return checked.plan(nodes, originals, stored=stored, chosen=chosen, resources=resources)

    def submit(
        self, content: bytes, idempotency_key: str | None = None, owner: str = LOCAL_USER
    ) -> Sweep:
        if idempotency_key is not None:
            if owner != LOCAL_USER:  # Each user's keys are their own. No header holds a line break.
                idempotency_key = f"{owner}\n{idempotency_key}"
            sent = without_ignored(read_document(content))
            if earlier := sweeps.replayed(self.db, idempotency_key, sent):
                return earlier
        self.state.check_room()
        return sweeps.create(self.db, self.plan(content), idempotency_key, owner)

    def extend(self, sweep_id: str, content: bytes, *, dry_run: bool = False) -> Plan:
        """Add the trials that the sweep lacks for more values, seeds or draws."""
        document = read_document(content)
        with self.state.growing[sweep_id]:
            sweep, stored = sweeps.get(self.db, sweep_id), trials.of_sweep(self.db, sweep_id)
            datasets = self.state.datasets.as_used_by(stored)
            checked = CheckedSpec(extended(sweep, stored, document, datasets), datasets)
            plan = additions(sweep, stored, self.plan_growth(sweep, checked, stored))
            if not dry_run:
                self.state.check_room()
                if not control.grow(self.db, sweep, plan, without_ignored(document)):
                    raise Conflict(f"{sweep_id} changed meanwhile; send this request again")
        return plan.model_copy(update={"unproposed": plan.unproposed - sweep.unproposed})

    def analyse(self, sweep_id: str, content: bytes) -> None:
        """Queue the analyses that this request asks for and the sweep's finished trials lack."""
        sweep = sweeps.get(self.db, sweep_id)
        request = parse(AnalysisRequest, read_document(content) if content.strip() else {})
        if sweep.ended_at is None:
            raise Conflict(f"{sweep_id} is {sweep.state}; wait until it ends, or cancel it")
        stored = trials.of_sweep(self.db, sweep_id)
        if not (finished := [trial for trial in stored if trial.state == "finished"]):
            raise Conflict(f"{sweep_id} has no finished trial, and so no weights to analyse")
        if planned := plan_analyses(request, finished, self.state.datasets):
            analyses.request(self.db, sweep, planned)

    def cancel(self, sweep_id: str, trial_id: str | None = None) -> None:
        """The whole sweep, or one of its trials."""
        if trial_id is None:
            control.cancel(self.db, sweep_id)
        else:
            control.cancel_trial(self.db, sweep_id, trial_id)
        if not grants.is_working(self.db, sweep_id):  # Or a worker may still be saving there.
            self._tidy(sweep_id)

    def delete(self, sweep_id: str) -> None:
        """Its rows and its files go now, and its MLflow experiment when the mirror gets to it."""
        control.remove(self.db, sweep_id)
        self._tidy(sweep_id)

    def _tidy(self, sweep_id: str) -> None:
        """The change is made whatever becomes of this. The mirror repeats it for a deletion."""
        with contextlib.suppress(StorageError):
            tidy(self.db, self.state.storage, sweep_id)

    @property
    def jobs_url(self) -> str:
        return f"{self.ray_url}/#/jobs"

    def run_url(self, sweep: Sweep, run_id: str) -> str:
        return f"{self.mlflow_url}/#/experiments/{sweep.mlflow_experiment_id}/runs/{run_id}"

    def experiment_url(self, sweep: Sweep) -> str:
        """The sweep's page in MLflow, or the list of them all until the mirror has made it."""
        page = f"/{sweep.mlflow_experiment_id}/runs" if sweep.mlflow_experiment_id else ""
        return f"{self.mlflow_url}/#/experiments{page}?workflowType=machine_learning"
