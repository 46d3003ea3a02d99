"""How a sweep and a trial look in MLflow. Every step here is safe to repeat."""

import contextlib
import threading
import uuid
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

from cachetools import FIFOCache
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, RunInfo, RunTag, ViewType
from mlflow.exceptions import RestException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from cltheory_service.mirror import whole_runs
from cltheory_service.mirror.whole_runs import SERVED, WholeRun
from cltheory_service.records import Sweep, Trial
from cltheory_service.reports.html import REPORT_NAME
from cltheory_service.results.labels import sweep_title, trial_name
from cltheory_service.store import outbox, sweeps
from cltheory_service.store.database import Database
from cltheory_service.store.outbox import Deletion, Delivery, Receipt
from cltheory_service.store.tables import now
from cltheory_workers.messages import Artifact
from cltheory_workers.storage import Storage

_STATUS = {
    "finished": "FINISHED",
    "diverged": "FAILED",
    "failed": "FAILED",
    "stopped": "KILLED",
    "cancelled": "KILLED",
}
_MAX_TAG_LENGTH, _REMEMBERED = 5000, 32
_DESCRIPTION, _LINK = "mlflow.note.content", "[The sweep's report]"


class Runs:
    def __init__(self, db: Database, storage: Storage, url: str, folder: Path | None) -> None:
        """`folder` has the database and the artefacts of that server, if it is the embedded one."""
        self._db, self._storage, self._folder = db, storage, folder
        self._client, self._url = MlflowClient(tracking_uri=url, registry_uri=url), url
        self._begun: FIFOCache[str, set[str]] = FIFOCache(_REMEMBERED)
        """For the latest experiments that this object made, the trials that may have a run."""
        self._founding = threading.Lock()

    def ping(self) -> None:
        self._client.search_experiments(max_results=1)

    def strangers(self) -> list[str]:
        """The sweeps whose stored experiment is gone, or is on this server somebody else's."""
        if not (expected := outbox.experiments(self._db)):
            return []
        found = {one.experiment_id: one for one in self._experiments(ViewType.ALL)}
        return [sweep for sweep, stored in expected.items() if not _is_of(found.get(stored), sweep)]

    def _experiments(self, view: int) -> Iterator[Experiment]:
        yield from (listed := self._client.search_experiments(view))
        while listed.token:
            yield from (listed := self._client.search_experiments(view, page_token=listed.token))

    def experiment(self, sweep: Sweep) -> str:
        """The sweep's experiment, created if need be."""
        if sweep.mlflow_experiment_id is not None:
            return sweep.mlflow_experiment_id
        with self._founding:
            return self._find_or_found(sweep)

    def _find_or_found(self, sweep: Sweep) -> str:
        name = sweep_title(sweep.name, sweep.id)
        tags = {"cltheory.sweep_id": sweep.id, "mlflow.experimentKind": "custom_model_development"}
        if found := self._client.get_experiment_by_name(name):
            experiment_id: str = found.experiment_id
            self._begun.pop(experiment_id, None)  # The same id on another server, perhaps.
        else:
            experiment_id = self._client.create_experiment(name, tags=tags)
            self._begun[experiment_id] = set()
        outbox.set_experiment(self._db, sweep.id, experiment_id)
        return experiment_id

    def send(self, sweep: Sweep, delivery: Delivery) -> Receipt:
        """Bring the trial's run up to date. A trial that has never begun has none."""
        trial, run_id, created = delivery.trial, delivery.trial.mlflow_run_id, None
        try:
            run_id = run_id or self._find(sweep, trial)
            if run_id is None and trial.state != "queued" and trial.started_at:
                # First, as the answer may be lost.
                self._begun.get(self.experiment(sweep), set()).add(trial.id)
                if written := self._write_whole(sweep, delivery):
                    return Receipt(written)
                created = self._create(sweep, trial)
                run_id = created.run_id
            if run_id is not None:
                self._update(run_id, sweep, delivery, created)
        except RestException as error:
            # What somebody deleted in MLflow stays deleted, and SQL still has it all.
            if "must be in the 'active' state" not in str(error):
                raise
            return Receipt(run_id, accepted=False)
        return Receipt(run_id)

    def send_report(self, sweep: Sweep, run_id: str, content: bytes) -> None:
        """Only a run can hold a file, and an extra run would pass for a trial in MLflow."""
        self._client.log_text(run_id, content.decode(), REPORT_NAME)
        experiment_id = self.experiment(sweep)
        described = self._client.get_experiment(experiment_id).tags.get(_DESCRIPTION, _LINK)
        if described.startswith(_LINK):  # A description that somebody wrote stays.
            place = f"#/experiments/{experiment_id}/runs/{run_id}/artifacts/{REPORT_NAME}"
            text = f"{_LINK}({place}) is an artefact of its first run."
            self._client.set_experiment_tag(experiment_id, _DESCRIPTION, text)

    def delete(self, deletion: Deletion) -> None:
        """Its artefacts go for good. The rest stays in MLflow's bin until `mlflow gc`."""
        found = self._client.get_experiment_by_name(sweep_title(deletion.name, deletion.sweep_id))
        if found is None and deletion.mlflow_experiment_id:  # Somebody has renamed it.
            with contextlib.suppress(RestException):
                found = self._client.get_experiment(deletion.mlflow_experiment_id)
        if not (found and _is_of(found, deletion.sweep_id)):
            return
        self._remove_artifacts(found)
        if found.lifecycle_stage == "active":
            for status in ("RUNNING", "SCHEDULED"):
                for run in self._client.search_runs([found.experiment_id], f"status = '{status}'"):
                    self._client.set_terminated(run.info.run_id, "KILLED")
            self._client.delete_experiment(found.experiment_id)

    def empty_the_bin(self) -> None:
        """Remove the artefacts that earlier versions left there, of sweeps that are deleted."""
        for experiment in self._experiments(ViewType.DELETED_ONLY):
            sweep_id = experiment.tags.get("cltheory.sweep_id")
            if sweep_id and not sweeps.exists(self._db, sweep_id):
                self._remove_artifacts(experiment)

    def _remove_artifacts(self, experiment: Experiment) -> None:
        """Only if the server keeps them in its usual folder. Any other may hold anything."""
        if experiment.artifact_location == f"{SERVED}{experiment.experiment_id}":
            served = get_artifact_repository(SERVED, tracking_uri=self._url)
            served.delete_artifacts(experiment.experiment_id)

    def _find(self, sweep: Sweep, trial: Trial) -> str | None:
        """`create_run` is not idempotent, so a run that may exist is looked for by its tags."""
        experiment_id, current = self.experiment(sweep), None
        if trial.id not in self._begun.get(experiment_id, [trial.id]):
            return None
        by_trial = f"tags.`cltheory.trial_id` = '{trial.id}'"
        for run in self._client.search_runs([experiment_id], by_trial):
            if current is None and run.data.tags["cltheory.attempt"] == str(trial.run_generation):
                current = run.info.run_id
            else:  # It holds values that SQL no longer does, or is a twin.
                self._client.set_terminated(run.info.run_id, "KILLED")
                self._client.delete_run(run.info.run_id)
        return current

    def _write_whole(self, sweep: Sweep, delivery: Delivery) -> str | None:
        """The id of the new run, if the trial has ended and can do without the server."""
        trial, experiment_id = delivery.trial, self.experiment(sweep)
        if not (self._folder and trial.state in _STATUS):
            return None
        # A write that is repeated has the same id, and so leaves no second copy of the artefacts.
        key = f"{experiment_id}/{trial.id}/{trial.run_generation}"
        run = WholeRun(
            id=uuid.uuid5(uuid.NAMESPACE_URL, key).hex,
            experiment_id=experiment_id,
            name=trial_name(trial.parameters, trial.seed, sweep.varying),
            status=_STATUS[trial.state],
            start_time=_milliseconds(trial.started_at),
            end_time=_milliseconds(trial.ended_at),
            tags=_first_tags(trial),
            parameters={one.key: one.value for one in _parameters(trial)},
            metrics=list(_metrics(delivery)),
            artifacts=delivery.artifacts,
        )
        return run.id if whole_runs.write(run, self._folder, self._storage) else None

    def _create(self, sweep: Sweep, trial: Trial) -> RunInfo:
        return self._client.create_run(
            self.experiment(sweep),
            start_time=_milliseconds(trial.started_at or trial.ended_at),
            run_name=trial_name(trial.parameters, trial.seed, sweep.varying),
            tags=_first_tags(trial),
        ).info

    def _update(
        self, run_id: str, sweep: Sweep, delivery: Delivery, created: RunInfo | None
    ) -> None:
        """One that was just `created` has its name and tags already."""
        trial = delivery.trial
        first, ended = trial.mlflow_run_id is None, trial.state in _STATUS
        tags = [RunTag("mlflow.runName", trial_name(trial.parameters, trial.seed, sweep.varying))]
        tags += _tags(trial) if first or ended or trial.attempt > 1 else []
        self._client.log_batch(
            run_id,
            metrics=list(_metrics(delivery)),
            params=_parameters(trial) if first or ended else [],
            tags=[] if created else tags,
            synchronous=True,
        )
        if ended:
            if delivery.artifacts:
                self._upload(created or self._client.get_run(run_id).info, delivery.artifacts)
            self._client.set_terminated(run_id, _STATUS[trial.state], _milliseconds(trial.ended_at))
        elif trial.attempt > 1:  # It has been requeued, and keeps its run.
            self._client.update_run(run_id, "RUNNING" if trial.state == "running" else "SCHEDULED")

    def _upload(self, run: RunInfo, artifacts: Sequence[Artifact]) -> None:
        """The client's own `log_artifact` would first fetch the whole of a run that we know."""
        repository = get_artifact_repository(run.artifact_uri, tracking_uri=self._url)
        for artifact in artifacts:
            # A file that somebody removed must not leave the run open.
            with (
                contextlib.suppress(FileNotFoundError),
                self._storage.checked_copy(artifact) as path,
            ):
                repository.log_artifact(str(path))


def _is_of(experiment: Experiment | None, sweep_id: str) -> bool:
    """Users may change its name or its tags, so either will do."""
    return experiment is not None and (
        experiment.tags.get("cltheory.sweep_id") == sweep_id or f"({sweep_id})" in experiment.name
    )


def _milliseconds(time: datetime | None) -> int:
    return int((time or now()).timestamp() * 1000)


def _metrics(delivery: Delivery) -> Iterator[Metric]:
    """Step 0 goes under `control.`, or MLflow's table would pass it off as an unfinished result.

    It is the result too if the trial takes no steps. A metric's name tells its layer.
    """
    for point in delivery.points:
        keys = [point.metric] if point.step or not delivery.trial.parameters["steps"] else []
        for key in keys if point.step else [*keys, f"control.{point.metric}"]:
            # With its stored time, MLflow knows a point that it is sent twice.
            yield Metric(key, point.value, _milliseconds(point.recorded_at), point.step)


def _parameters(trial: Trial) -> list[Param]:
    values = trial.parameters | {"seed": trial.seed} | trial.analyser_options
    return [Param(name, str(value)) for name, value in values.items()]


def _first_tags(trial: Trial) -> dict[str, str]:
    marks = {"cltheory.trial_id": trial.id, "cltheory.attempt": str(trial.run_generation)}
    return marks | {tag.key: tag.value for tag in _tags(trial)}


def _tags(trial: Trial) -> list[RunTag]:
    provenance = trial.provenance or {}
    tags = {
        "state": trial.state,
        "sweep_id": trial.sweep_id,
        "fingerprint": trial.fingerprint,
        "data_hash": trial.data_hash,
        "numerics_version": trial.numerics_version,
        "device": provenance.get("device"),
        "reused_from": trial.reused_from,
        "error": trial.error,
        "notes": "\n".join(map(str, trial.notes)),
        **{f"version.{name}": value for name, value in provenance.get("versions", {}).items()},
    }
    # A retry ends an error, and a new analysis the note on withdrawn values.
    cleared = {"error": trial.attempt > 1, "notes": bool(trial.withdrawn)}
    return [
        RunTag(f"cltheory.{name}", str(value or "")[-_MAX_TAG_LENGTH:])
        for name, value in tags.items()
        if value or cleared.get(name)
    ]
