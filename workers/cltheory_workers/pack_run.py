"""Training a pack: when it reports, when it saves checkpoints, and when it gives up its slot."""

import time
from collections.abc import Callable, Iterator, Sequence

import torch

from cltheory_core.analysers.base import Analyser
from cltheory_core.config import TrialConfig
from cltheory_core.training.team import ALONE, Team
from cltheory_core.training.trainer import PackTrainer
from cltheory_workers.checkpoints import Checkpoints
from cltheory_workers.messages import PackJob, PackReport
from cltheory_workers.provenance import note_unused_gpu, provenance
from cltheory_workers.reporter import Reporter

_SECONDS_BETWEEN_REPORTS = 1.0
_MOST_SPENT_ON_CHECKPOINTS = 0.02


class PackRun:
    def __init__(
        self,
        job: PackJob,
        configs: Sequence[TrialConfig],
        analysers: Sequence[Analyser],
        device: torch.device,
        gpu_ids: Sequence[str],
        team: Team = ALONE,
    ) -> None:
        self._job, self._began = job, time.monotonic()
        self._trainer = trainer = PackTrainer(configs, analysers, device, jackknife=True, team=team)
        self._checkpoints = Checkpoints(job, trainer, device.type)
        self._reporters, self._seconds_before = [], []
        for trial, member in zip(job.trials, trainer.members, strict=True):
            note_unused_gpu(member.notes, device, gpu_ids)
            origin = provenance(member.config, job, device, gpu_ids)
            if resumed := self._checkpoints.origins.get(trial.id):
                origin["resumed_from"] = [stretch.model_dump() for stretch in resumed.stretches]
            self._reporters.append(Reporter(job, trial, member, origin, len(member.measurements)))
            self._seconds_before.append(resumed.seconds if resumed else 0.0)

    def run(self, winding_up: Callable[[], bool]) -> Iterator[PackReport]:
        """Raises `TimeoutError` once a trial has passed its time limit."""
        job, next_report = self._job, time.monotonic() + _SECONDS_BETWEEN_REPORTS
        first_step = self._trainer.step + 1
        next_checkpoint = time.monotonic() + job.checkpoint_seconds
        for _ in self._trainer.run():
            now = time.monotonic()
            if self._ended() or winding_up():
                break
            if job.time_limit and max(self._seconds_before) + self._share() > job.time_limit:
                yield self._report(save=False)
                step, limit = self._trainer.step, job.time_limit
                raise TimeoutError(f"the time limit of {limit:g} s was passed at step {step}")
            saving = now >= next_checkpoint
            if saving or now >= next_report or self._trainer.step in (first_step, *job.rungs):
                report = self._report(save=saving)
                if saving:
                    affordable = (time.monotonic() - now) / _MOST_SPENT_ON_CHECKPOINTS
                    next_checkpoint = now + max(job.checkpoint_seconds, affordable)
                yield report
                next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
        last = self._report(save=True)
        for news in last.updates:
            news.state = "queued" if news.state == "running" else news.state
        yield last

    def _ended(self) -> bool:
        return all(member.state != "running" for member in self._trainer.members)

    def _share(self) -> float:
        """Each trial's part of the time, so that a large pack does not put it over its limit."""
        return (time.monotonic() - self._began) / len(self._job.trials)

    def _report(self, *, save: bool) -> PackReport:
        updates, share = [], self._share()
        for row, reporter in enumerate(self._reporters):
            if not reporter.ended:
                news = reporter.update(self._trainer.step, self._seconds_before[row] + share)
                if save and news.state == "running":
                    news.checkpoint = self._checkpoints.save(row, news.seconds)
                elif self._job.keep_state and news.state == "finished" and self._trainer.extendable:
                    news.checkpoint = self._checkpoints.keep(row)
                updates.append(news)
        return PackReport(updates=updates)
