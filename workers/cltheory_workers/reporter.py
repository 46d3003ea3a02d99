"""Turns what happens to one trial into updates for the driver, and saves its artefacts."""

from typing import Any

from cltheory_core.training.member import Member
from cltheory_core.training.weights import weights_file
from cltheory_workers.messages import WEIGHTS, Artifact, PackJob, TrialJob, TrialUpdate, record_name
from cltheory_workers.node import local_storage
from cltheory_workers.record import record_file


class Reporter:
    """Remembers how much of one member the driver has been told."""

    def __init__(
        self,
        job: PackJob,
        trial: TrialJob,
        member: Member,
        origin: dict[str, Any],
        measurements_sent: int = 0,
    ) -> None:
        self._job, self._trial, self._member, self._origin = job, trial, member, origin
        self._measurements_sent = measurements_sent
        self.ended = False

    def update(self, step: int, seconds: float) -> TrialUpdate:
        """`step` is where its pack stands."""
        member = self._member
        self.ended = member.state != "running"
        news = TrialUpdate(
            id=self._trial.id,
            attempt=self._trial.attempt,
            state=member.state,
            step=member.step if self.ended else step,
            measured_until=member.measurements[-1].step if member.measurements else 0,
            seconds=seconds,
            measurements=member.measurements[self._measurements_sent :],
            notes=member.notes,
            error=member.error,
            provenance=self._origin,
        )
        self._measurements_sent = len(member.measurements)
        if self.ended:
            news.artifacts = self._save_artifacts(news)
        return news

    def _save_artifacts(self, news: TrialUpdate) -> list[Artifact]:
        member, trial = self._member, self._trial
        outcome = news.model_copy(update={"measurements": member.measurements})
        record = record_file(trial, self._job.analysers, outcome, member.charts)
        files = {record_name(self._job.round): record}
        if member.state == "finished" and not self._job.round:
            files[WEIGHTS] = weights_file(member.config, member.learner)
        storage = local_storage(self._job.storage)
        return [storage.save_artifact(trial.id, trial.attempt, *file) for file in files.items()]
