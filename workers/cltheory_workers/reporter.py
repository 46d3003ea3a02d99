"""Turns what happens to one trial into updates for the driver, and saves its artefacts."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

import safetensors.torch

from cltheory_core.training.member import Member
from cltheory_workers.messages import WEIGHTS, Artifact, PackJob, TrialJob, TrialUpdate, record_name
from cltheory_workers.storage import Storage


class Reporter:
    """Remembers how much of one member the driver has been told."""

    def __init__(
        self, job: PackJob, trial: TrialJob, member: Member, origin: dict[str, Any]
    ) -> None:
        self._job, self._trial, self._member, self._origin = job, trial, member, origin
        self._measurements_sent = 0
        self.ended = False

    def update(self) -> TrialUpdate:
        member = self._member
        fresh = member.measurements[self._measurements_sent :]
        self._measurements_sent += len(fresh)
        self.ended = member.state != "running"
        return TrialUpdate(
            id=self._trial.id,
            attempt=self._trial.attempt,
            state=member.state,
            step=member.step,
            measurements=fresh,
            notes=member.notes,
            error=member.error,
            provenance=self._origin,
            artifacts=self._save_artifacts() if self.ended else [],
        )

    def _save_artifacts(self) -> list[Artifact]:
        member, trial = self._member, self._trial
        record = {
            **trial.model_dump(exclude={"attempt", "weights"}),
            "analysers": self._job.analysers,
            "state": member.state,
            "error": member.error,
            "notes": member.notes,
            "provenance": self._origin,
            "measurements": [dataclasses.asdict(m) for m in member.measurements],
            "charts": {
                analyser: [chart.model_dump() for chart in charts]
                for analyser, charts in member.charts.items()
            },
        }
        files = {record_name(self._job.round): json.dumps(record, indent=1).encode()}
        if member.state == "finished" and not self._job.round:
            state = member.learner.state_dict()
            weights = {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}
            files[WEIGHTS] = safetensors.torch.save(weights)
        storage = Storage(self._job.storage)
        return [storage.save_artifact(trial.id, trial.attempt, *file) for file in files.items()]
