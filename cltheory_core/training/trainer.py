"""Trains a pack, and records what happens to each member."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from cltheory_core.analysers.base import Analyser
from cltheory_core.analysers.subject import NonFiniteOutput, Subject
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import Measurement
from cltheory_core.objectives.base import LOSS, Learner
from cltheory_core.training.calibration import calibrate
from cltheory_core.training.feed import Feed
from cltheory_core.training.learners import Stack, build_learner


@dataclass
class Member:
    """One trial of a pack, as it stands. Its lists only grow."""

    config: TrialConfig
    learner: Learner
    state: Literal["running", "finished", "diverged"] = "running"
    step: int = 0
    measurements: list[Measurement] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: str | None = None

    def diverge(self, error: str) -> None:
        self.state, self.error = "diverged", error


def logged_steps(steps: int, points: int) -> list[int]:
    """Up to `points` evenly spaced steps, ending with the last."""
    return sorted({-(-steps * point // points) for point in range(1, points + 1)})


class PackTrainer:
    """Analyses at step 0, trains with Adam, and analyses again."""

    def __init__(
        self, configs: Sequence[TrialConfig], analysers: Sequence[Analyser], device: torch.device
    ) -> None:
        if len({config.pack_key for config in configs}) != 1:
            raise ValueError("a pack's trials may differ only in seed, temperature and strength")
        self._training, self._analysers = configs[0].training, analysers
        self._source = configs[0].dataset.open(device)
        self.members = [Member(c, build_learner(c, self._source.moments)) for c in configs]
        self._stack = Stack([member.learner for member in self.members])
        self._feed = Feed(configs, self._source)
        self._optimiser = torch.optim.Adam(
            self._stack.parameters.values(), lr=self._training.learning_rate, fused=True
        )

    def run(self) -> Iterator[None]:
        """Does the work, and yields whenever `members` has something new."""
        for member in self._running():
            self._analyse(member)
            yield
        start = 0
        for stop in logged_steps(self._training.steps, self._training.log_points):
            if not self._running():
                return
            with _float32_convolutions():
                curves = self._train(stop - start)
            self._record(curves, start, stop)
            start = stop
            yield
        for member in self._running():
            self._analyse(member)
            if member.state == "running":
                member.state = "finished"
            yield

    def _running(self) -> list[Member]:
        return [member for member in self.members if member.state == "running"]

    def _train(self, steps: int) -> dict[str, Tensor]:
        """Each curve's mean over these steps, by member. Nothing here waits for the device."""
        totals: dict[str, Tensor] = {}
        for _ in range(steps):
            curves = self._stack(self._feed.views(), self._feed.noise())
            self._optimiser.zero_grad()
            curves[LOSS.name].sum().backward()
            self._optimiser.step()
            with torch.no_grad():
                for member in self.members:
                    member.learner.after_step()
                for name, value in curves.items():
                    totals[name] = totals.get(name, 0) + value.double()
        return {name: total / steps for name, total in totals.items()}

    def _record(self, curves: dict[str, Tensor], start: int, stop: int) -> None:
        points = {name: values.tolist() for name, values in curves.items()}
        for row, (member, sound) in enumerate(zip(self.members, self._sound(), strict=True)):
            if member.state != "running":
                continue
            broken = [name for name, values in points.items() if not math.isfinite(values[row])]
            if broken or not sound:
                culprit = broken[0] if broken else "a weight or a squared gradient"
                member.diverge(f"{culprit} became NaN or infinite in steps {start + 1} to {stop}")
                continue
            member.step = stop
            member.measurements += [
                Measurement(name, stop, "embedding", values[row]) for name, values in points.items()
            ]

    def _sound(self) -> list[bool]:
        """Whose state is finite. An infinite second moment freezes Adam under a finite loss."""
        tensors = [*self._stack.parameters.values()]
        tensors += [state["exp_avg_sq"] for state in self._optimiser.state.values()]
        rows = [t.isfinite().reshape(len(self.members), -1).all(dim=1) for t in tensors]
        return torch.stack(rows).all(dim=0).tolist()

    def _analyse(self, member: Member) -> None:
        network = member.learner.network
        try:
            with torch.no_grad(), _float32_convolutions():
                calibrate(network, member.config, self._source)
                subject = Subject(member.config, network.eval(), self._source)
                results = [analyser.report(subject, member.step) for analyser in self._analysers]
        except NonFiniteOutput:
            member.diverge(f"the outputs on held-out data are not finite at step {member.step}")
            return
        finally:
            network.train()
        for measurements, notes in results:
            member.measurements += measurements
            member.notes += notes


def _float32_convolutions() -> AbstractContextManager[None]:
    """cuDNN would otherwise round to TF32, and choose algorithms that vary from run to run."""
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
