"""What a front end may ask of sweeps, or do to them.

A front end runs no SQL itself. It reaches data sets, tokens, reports and files through `state`.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from cltheory_core.charts import Chart
from cltheory_core.problems import refusal
from cltheory_service.claims.hypotheses import REQUEST, stated_claims
from cltheory_service.claims.query import claims_of, verdicts
from cltheory_service.claims.schemas import Verdict
from cltheory_service.cluster.pools import Pool, Pools
from cltheory_service.cluster.resources import Cluster, Node, slots
from cltheory_service.errors import Conflict, Unavailable
from cltheory_service.records import (
    LOCAL_USER,
    Analysis,
    Plan,
    PlannedTrial,
    Point,
    Progress,
    Settlement,
    Settling,
    Sweep,
    Trial,
)
from cltheory_service.results.charts import stored_charts
from cltheory_service.results.filters import check_filters, passes
from cltheory_service.results.outcome import Outcome
from cltheory_service.results.outline import Outline, outline
from cltheory_service.results.quantity import Quantity, quantity
from cltheory_service.results.select import Selection, select, vocabulary
from cltheory_service.results.vocabulary import Vocabulary
from cltheory_service.scaling.comparison import compare
from cltheory_service.scaling.excess import is_late
from cltheory_service.scaling.pairing import Contrast
from cltheory_service.scaling.query import Late, scaling
from cltheory_service.scaling.question import Question
from cltheory_service.scaling.relation import relation
from cltheory_service.scaling.schemas import Comparison, Relation, Scaling
from cltheory_service.scheduling.cleanup import tidy
from cltheory_service.scheduling.reuse import find_originals
from cltheory_service.settling.rounds import check_can_settle, next_round
from cltheory_service.spec.document import read_document
from cltheory_service.spec.expansion import Cell
from cltheory_service.spec.extension import additions, extended
from cltheory_service.spec.model import AnalysisRequest, Hypotheses, SettleRequest, Spec, parse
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

_LASTING = {"looks", "retrained"}


@dataclass(frozen=True)
class SweepService:
    state: StoredState
    cluster: Cluster
    ray_url: str
    mlflow_url: str
    """Both as a user's browser reaches them."""
    tracking_url: str
    """MLflow, as the service reaches it."""
    ray_job: Callable[[str], str | None] = lambda _: None
    """The id that Ray has for the latest job of a sweep."""
    ray_head: str | None = None
    """Where workers join, unless Ray is embedded."""
    pools: Pools = dataclasses.field(default_factory=Pools)

    @property
    def db(self) -> Database:
        return self.state.db

    def nodes(self) -> list[Node]:
        """Those that plans count on: the ready ones, and those that Slurm could start."""
        if not self.pools.current():
            return self.cluster.nodes()
        return self.pools.at_full_size(self.cluster.ready())

    def offer(self, name: str, pool: Pool) -> int | None:
        """Gives how many of its jobs the open sweeps could use, once that is worked out."""
        if not self.ray_head:
            raise Conflict(
                "this service's Ray is embedded, so no worker can join it; start it with "
                "CLTHEORY_RAY_HEAD=HOST:PORT, where HOST is its name among Slurm's nodes"
            )
        self.pools.offer(name, pool)
        return self.pools.wanted.get(name)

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

    def curves(
        self, trial_ids: Sequence[str], metric: str | None = None
    ) -> dict[str, dict[str, dict[int, float]]]:
        """For this metric or every one, and each of a few trials, the values by step."""
        return trials.series(self.db, trial_ids, metric)

    def outline(self, sweep_id: str) -> Outline:
        return outline(self.db, self.sweep(sweep_id))

    def artifacts(self, trial: Trial) -> list[Artifact]:
        return trials.artifacts(self.db, trial.id)

    def analyses(self, trial: Trial) -> list[Analysis]:
        return analyses.of_trial(self.db, trial.id)

    def charts(self, trial: Trial) -> list[Chart]:
        return stored_charts(self.db, self.state.storage, trial.id)

    def results(self, selection: Selection, *, after: int = 0) -> Iterator[Outcome]:
        return select(self.db, selection, after=after)

    def scaling(self, selection: Selection, question: Question) -> Scaling:
        if question.best and selection.step == 0:
            raise refusal("step", "0 is before any choice matters", "read each `control`")
        outcomes, late = self._with_references(selection, question.metric)
        return scaling(outcomes, question, late)

    def compare(self, selection: Selection, contrast: Contrast) -> Comparison:
        outcomes, late = self._with_references(selection, contrast.question.metric)
        return compare(outcomes, contrast, late)

    def relation(
        self, selection: Selection, metric: str, against: str, within: Sequence[str] = ()
    ) -> Relation:
        names = self.vocabulary(selection.sweeps)
        x, y = quantity(against, "against", names), quantity(metric, "metric", names)
        outcomes, late = self._with_references(selection, x, y)
        return relation(outcomes, y, x, within, names, late)

    def _with_references(
        self, selection: Selection, *metrics: Quantity
    ) -> tuple[list[Outcome], Late]:
        """A filter on N must not hide the trials that an excess loss is measured from."""
        filters = dict(selection.filters)
        late = {name: filters.pop(name) for name in selection.filters if is_late(name, *metrics)}
        check_filters(late, ())
        outcomes = list(self.results(dataclasses.replace(selection, filters=filters)))
        return outcomes, lambda outcome: passes(outcome.trial, late)

    def vocabulary(self, sweep_ids: Sequence[str]) -> Vocabulary:
        """What a question about these sweeps, or about all, may name."""
        return vocabulary(self.db, sweep_ids)

    def verdicts(
        self, sweep_id: str, names: Sequence[str] = (), tolerances: Mapping[str, str] | None = None
    ) -> list[Verdict]:
        """On these claims, or on all that its spec, its plug-ins and cltheory state."""
        sweep, outcomes = self.sweep(sweep_id), list(self.results(Selection([sweep_id])))
        claims = claims_of(sweep, outcomes, names, tolerances)
        return verdicts(functools.partial(trials.curves, self.db), sweep, outcomes, claims)

    def judge(self, sweep_id: str, content: bytes) -> list[Verdict]:
        """On the claims in this document, which are stated after the data. Nothing is stored."""
        stated = parse(Hypotheses, read_document(content)).claims
        claims = stated_claims(stated, REQUEST, self.vocabulary([sweep_id]))
        sweep, outcomes = self.sweep(sweep_id), list(self.results(Selection([sweep_id])))
        found = verdicts(functools.partial(trials.curves, self.db), sweep, outcomes, claims)
        for index, claim in enumerate(claims):
            if all(verdict.id != claim.name for verdict in found):
                fix = "check its metric, `by`, `where` and `baseline` against the results"
                raise refusal(f"claims[{index}]", "is about no trial of this sweep", fix)
        return found

    def settle(self, sweep_id: str, request: SettleRequest) -> Settling:
        """Start running what would decide its open verdicts. A dry run gives the first round."""
        with self.state.growing[sweep_id], self.state.datasets.held():
            sweep = self._trained_here(sweep_id, "settled")
            check_can_settle(parse(Spec, sweep.definition))
            claims_of(sweep, list(self.results(Selection([sweep_id]))), request.claims)
            earlier = sweep.settlement or Settlement()
            kept = dict(earlier) if sweep.is_settling else earlier.model_dump(include=_LASTING)
            settlement = Settlement(**kept | request.model_dump(exclude={"dry_run"}))
            if request.dry_run:
                if self.progress(sweep_id).left:
                    raise Conflict(f"{sweep_id} has trials yet to end; a plan needs their results")
                return self.next_round(sweep.model_copy(update={"settlement": settlement}))[0]
            self.state.check_room()
            if not control.settle(self.db, sweep, settlement):
                raise Conflict(f"{sweep_id} changed meanwhile; send this request again")
        return settlement

    def next_round(self, sweep: Sweep) -> tuple[Settlement, list[PlannedTrial]]:
        """One look at a sweep that is being settled. Nothing is stored."""
        datasets = self.state.datasets.as_used_by(trials.of_sweep(self.db, sweep.id))
        return next_round(self.db, sweep, datasets, self.nodes())

    def mlflow_lag(self) -> float:
        return outbox.lag(self.db)

    def plan(self, spec: bytes | CheckedSpec) -> Plan:
        """What this spec would run. Nothing is stored."""
        checked = self.state.check(spec) if isinstance(spec, bytes) else spec
        return checked.plan(self.nodes(), functools.partial(find_originals, self.db))

    def plan_growth(
        self,
        sweep: Sweep,
        checked: CheckedSpec,
        stored: Sequence[Trial],
        chosen: Sequence[Cell] = (),
    ) -> Plan:
        """What the sweep lacks of this spec, on the resources that it has."""
        originals = functools.partial(find_originals, self.db)
        nodes, resources = self.nodes(), sweep.resources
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
        self,
        spec: bytes | CheckedSpec,
        idempotency_key: str | None = None,
        owner: str = LOCAL_USER,
        *,
        budget: float | None = None,
    ) -> Sweep:
        """With a `budget` of seconds, it is settled once its own trials have ended."""
        self.state.check_room()
        settlement = Settlement(budget_seconds=budget) if budget else None
        with self.state.datasets.held():
            plan = self.plan(spec).model_copy(update={"settlement": settlement})
            sweep = sweeps.create(self.db, plan, idempotency_key, owner)
        self.state.work_added.set()
        return sweep

    def unfinished(self, checked: CheckedSpec) -> Sweep | None:
        """An open sweep of `cltheory run` with this very spec, data and code, which fits here."""
        if not (others := [s for s in self.open_sweeps() if s.owner == LOCAL_USER]):
            return None
        plan, nodes = self.plan(checked), self.nodes()
        for sweep in (s for s in others if s.spec == plan.spec and not s.extensions):
            stored = {t.fingerprint: t.analysers for t in trials.of_sweep(self.db, sweep.id)}
            same = all(stored.get(t.fingerprint) == t.analysers for t in plan.trials)
            if same and slots(nodes, sweep.resources):
                return sweep
        return None

    def extend(self, sweep_id: str, content: bytes, *, dry_run: bool = False) -> Plan:
        """Add the trials that the sweep lacks for more values, seeds or draws."""
        self._trained_here(sweep_id, "extended")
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
        sweep = self._trained_here(sweep_id, "analysed")
        request = parse(AnalysisRequest, read_document(content) if content.strip() else {})
        if sweep.ended_at is None:
            raise Conflict(f"{sweep_id} is {sweep.state}; wait until it ends, or cancel it")
        stored = trials.of_sweep(self.db, sweep_id)
        if not (finished := [trial for trial in stored if trial.state == "finished"]):
            raise Conflict(f"{sweep_id} has no finished trial, and so no weights to analyse")
        nodes: list[Node] = []
        with contextlib.suppress(Unavailable):  # The request may wait for Ray.
            nodes = self.nodes()
        fits = functools.partial(check_memory, pack=sweep.resources, nodes=nodes)
        with self.state.datasets.held():
            if planned := plan_analyses(request, finished, self.state.datasets, fits):
                analyses.request(self.db, sweep, planned)

    def pause(self, sweep_id: str) -> None:
        control.pause(self.db, sweep_id)

    def resume(self, sweep_id: str) -> None:
        control.resume(self.db, sweep_id)

    def retry(self, sweep_id: str) -> None:
        self._trained_here(sweep_id, "retried")
        control.retry(self.db, sweep_id)

    def _trained_here(self, sweep_id: str, action: str) -> Sweep:
        if origin := (sweep := self.sweep(sweep_id)).origin:
            fix = (
                "add runs to the table and import it again" if sweep.imported else "submit its spec"
            )
            raise Conflict(
                f"{sweep_id} was imported from a {origin.kind}, so it cannot be {action}; {fix}"
            )
        return sweep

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
