"""All that a front end may ask or do. It never touches the store itself."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cltheory_core.charts import Chart
from cltheory_service.claims.base import Claim
from cltheory_service.claims.query import verdicts
from cltheory_service.claims.schemas import Verdict
from cltheory_service.cluster.resources import Cluster, Node
from cltheory_service.errors import Conflict, Unavailable
from cltheory_service.records import LOCAL_USER, Analysis, Plan, Point, Progress, Sweep, Trial
from cltheory_service.results.charts import stored_charts
from cltheory_service.results.select import Outcome, Selection, select
from cltheory_service.scaling.query import ask
from cltheory_service.scaling.question import Question
from cltheory_service.scaling.schemas import Scaling
from cltheory_service.scheduling.cleanup import tidy
from cltheory_service.scheduling.reuse import find_originals
from cltheory_service.spec.document import read_document
from cltheory_service.spec.expansion import Cell
from cltheory_service.spec.extension import additions, extended
from cltheory_service.spec.model import AnalysisRequest, parse
from cltheory_service.spec.packing import check_memory
from cltheory_service.spec.plan import CheckedSpec
from cltheory_service.spec.reanalysis import plan_analyses
from cltheory_service.spec.wandb import without_ignored
from cltheory_service.store import analyses, control, grants, outbox, sweeps, trials
from cltheory_service.store.database import Database
from cltheory_service.store.progress import progress_of
from cltheory_service.stored_state import StoredState
from cltheory_workers.messages import Artifact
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

    def sweep(self, sweep_id: str) -> Sweep:
        return sweeps.get(self.db, sweep_id)

    def sweeps(self, *, before: int | None, limit: int) -> list[Sweep]:
        """Newest first."""
        return sweeps.newest_first(self.db, before=before, limit=limit)

    def open_sweeps(self) -> list[Sweep]:
        return sweeps.open_sweeps(self.db)

    def progress(self, sweep_id: str) -> Progress:
        """That of a large sweep may be a second old."""
        work = functools.partial(progress_of, self.db, sweep_id)
        return self.state.progress.get(
            sweep_id, work, lambda old: old.may_stand_for(self.sweep(sweep_id))
        )

    def trial(self, trial_id: str) -> Trial:
        return trials.get(self.db, trial_id)

    def trials(self, sweep: Sweep, *, after: int, limit: int) -> list[Trial]:
        return trials.of_sweep(self.db, sweep.id, after=after, limit=limit)

    def count_trials(self, sweep_ids: Sequence[str]) -> int:
        """Of these sweeps, or with none of all."""
        return trials.count(self.db, sweep_ids)

    def points(self, trial: Trial) -> list[Point]:
        return trials.points(self.db, trial.id)

    def artifacts(self, trial: Trial) -> list[Artifact]:
        return trials.artifacts(self.db, trial.id)

    def analyses(self, trial: Trial) -> list[Analysis]:
        return analyses.of_trial(self.db, trial.id)

    def charts(self, trial: Trial) -> list[Chart]:
        return stored_charts(self.db, self.state.storage, trial.id)

    def results(self, selection: Selection, *, after: int = 0) -> Iterator[Outcome]:
        return select(self.db, selection, after=after)

    def scaling(self, selection: Selection, question: Question) -> Scaling:
        return ask(self.db, selection, question)

    def verdicts(self, sweep_id: str, claims: Sequence[Claim]) -> list[Verdict]:
        return verdicts(self.db, list(self.results(Selection([sweep_id]))), claims)

    def mlflow_lag(self) -> float:
        return outbox.lag(self.db)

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
        return self.start(content, idempotency_key, owner)

    def start(
        self, spec: bytes | CheckedSpec, idempotency_key: str | None = None, owner: str = LOCAL_USER
    ) -> Sweep:
        self.state.check_room()
        with self.state.datasets.held():
            sweep = sweeps.create(self.db, self.plan(spec), idempotency_key, owner)
        self.state.work_added.set()
        return sweep

    def extend(self, sweep_id: str, content: bytes, *, dry_run: bool = False) -> Plan:
        """Add the trials that the sweep lacks for more values, seeds or draws."""
        document = read_document(content)
        with self.state.growing[sweep_id], self.state.datasets.held():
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
        nodes: list[Node] = []
        with contextlib.suppress(Unavailable):  # The request may wait for Ray.
            nodes = self.cluster.nodes()
        fits = functools.partial(check_memory, pack=sweep.resources, nodes=nodes)
        with self.state.datasets.held():
            if planned := plan_analyses(request, finished, self.state.datasets, fits):
                analyses.request(self.db, sweep, planned)

    def pause(self, sweep_id: str) -> None:
        control.pause(self.db, sweep_id)

    def resume(self, sweep_id: str) -> None:
        control.resume(self.db, sweep_id)

    def retry(self, sweep_id: str) -> None:
        control.retry(self.db, sweep_id)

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
        self.state.home.driver_log(sweep_id).unlink(missing_ok=True)
        self.state.datasets.tidy()
        self.db.shrink()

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
