"""A pack's checkpoints: a file for each trial. One counts only once SQL holds its hash."""

import contextlib
import itertools
import platform

from cltheory_core.notes import Note
from cltheory_core.training.snapshot import Snapshot
from cltheory_core.training.trainer import PackTrainer
from cltheory_workers.messages import Checkpoint, PackJob, Stretch, TrialJob
from cltheory_workers.node import local_storage
from cltheory_workers.storage import checkpoint_folder
from cltheory_workers.storage.base import artifact_key


class Checkpoints:
    """Making one resumes the trainer, from the last step that all its members have intact."""

    def __init__(self, job: PackJob, trainer: PackTrainer, device_type: str) -> None:
        self._job, self._trainer, self._storage = job, trainer, local_storage(job.storage)
        self._serials = itertools.count()
        self.origins = self._resume(device_type)
        """By trial, the checkpoint from which it goes on."""
        self._latest = dict(self.origins)
        reached = max((origin.step for origin in self.origins.values()), default=0)
        for trial, member in zip(job.trials, trainer.members, strict=True):
            if trial.checkpoints and trial.checkpoints[-1].step != reached:
                text = (
                    f"went back to step {trainer.step}: its pack's checkpoint at step "
                    f"{trial.checkpoints[-1].step} was damaged, or from another type of device"
                )
                member.notes.append(Note(text=text))

    def save(self, row: int, seconds: float) -> Checkpoint:
        trial = self._job.trials[row]
        folder = checkpoint_folder(self._job.sweep_id, trial.id)
        self._prune(trial, folder)
        key = f"{folder}/{trial.attempt}-{next(self._serials)}.safetensors"
        self._latest[trial.id] = self._write(key, row, seconds)
        return self._latest[trial.id]

    def keep(self, row: int) -> Checkpoint:
        """A finished trial's last state, which lasts as long as its artefacts."""
        trial = self._job.trials[row]
        return self._write(artifact_key(trial.id, trial.attempt, "state.safetensors"), row, 0)

    def _write(self, key: str, row: int, seconds: float) -> Checkpoint:
        trial, step = self._job.trials[row], self._trainer.step
        here = Stretch(step=step, host=platform.node(), pack=[t.id for t in self._job.trials])
        earlier = self.origins[trial.id].stretches if self.origins else []
        return Checkpoint(
            key=key,
            sha256=self._storage.save(key, self._trainer.snapshot(row).to_bytes()),
            step=step,
            seconds=seconds,
            stretches=[*earlier, here],
        )

    def _resume(self, device_type: str) -> dict[str, Checkpoint]:
        trials = self._job.trials
        by_step = [{one.step: one for one in trial.checkpoints} for trial in trials]
        for step in sorted(set.intersection(*map(set, by_step)), reverse=True):
            chosen = [its[step] for its in by_step]
            with contextlib.suppress(OSError):
                found = [Snapshot.from_bytes(self._storage.read(c.key, c.sha256)) for c in chosen]
                if all(snapshot.history.device == device_type for snapshot in found):
                    self._trainer.restore(found)
                    return {trial.id: one for trial, one in zip(trials, chosen, strict=True)}
        return {}

    def _prune(self, trial: TrialJob, folder: str) -> None:
        """The latest stays, in case the next is torn. So does whatever a later attempt wrote."""
        kept = self._latest[trial.id].key if trial.id in self._latest else None
        for name in self._storage.names(folder):
            attempt = name.partition("-")[0]
            if f"{folder}/{name}" != kept and attempt.isdigit() and int(attempt) <= trial.attempt:
                self._storage.remove(f"{folder}/{name}")
