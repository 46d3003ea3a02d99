"""Trains a pack, and records what happens to each member."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from cltheory_core.analysers.base import Analyser
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import Measurement
from cltheory_core.objectives.base import LOSS
from cltheory_core.training.feed import Feed
from cltheory_core.training.learners import Stack, build_learner
from cltheory_core.training.member import Member, float32_convolutions


def logged_steps(steps: int, points: int) -> list[int]:
    """Up to `points` evenly spaced steps, ending with the last."""
    return sorted({-(-steps * point // points) for point in range(1, points + 1)})


class PackTrainer:
    """Trains with Adam, and analyses at step 0, at the analysers' chosen steps and at the end."""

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
        yield from self._analyse(self._analysers, step=0)
        last = self._training.steps
        logged = set(logged_steps(last, self._training.log_points))
        chosen = {
            step for analyser in self._analysers for step in analyser.steps if 0 < step < last
        }
        totals: dict[str, Tensor] = {}
        since = 0
        for start, stop in itertools.pairwise([0, *sorted(logged | chosen)]):
            if not self._running():
                return
            with float32_convolutions():
                self._train(stop - start, totals)
            if stop in logged:
                self._record({name: t / (stop - since) for name, t in totals.items()}, since, stop)
                totals, since = {}, stop
                yield
            if stop in chosen:
                yield from self._analyse([a for a in self._analysers if stop in a.steps], stop)
        for member in self._running():
            member.finish(self._analysers, self._source)
            yield

    def _running(self) -> list[Member]:
        return [member for member in self.members if member.state == "running"]

    def _analyse(self, analysers: Sequence[Analyser], step: int) -> Iterator[None]:
        for member in self._running():
            member.analyse(analysers, self._source, step)
            yield

    def _train(self, steps: int, totals: dict[str, Tensor]) -> None:
        """Adds each curve's values, by member, to `totals`. Nothing here waits for the device."""
        for _ in range(steps):
            curves = self._stack(self._feed.next())
            self._optimiser.zero_grad()
            curves[LOSS.name].sum().backward()
            self._optimiser.step()
            with torch.no_grad():
                for member in self.members:
                    member.learner.after_step()
                for name, value in curves.items():
                    totals[name] = totals.get(name, 0) + value.double()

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
