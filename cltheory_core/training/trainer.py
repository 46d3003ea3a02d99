"""Trains a pack, and records what happens to each member."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from cltheory_core.analysers.base import Analyser
from cltheory_core.config import TrialConfig
from cltheory_core.metrics import Measurement
from cltheory_core.objectives.base import LOSS, Batch, Learner
from cltheory_core.precision import arithmetic, tensor_cores, training_in
from cltheory_core.training.convergence import batch_count, convergence, watched_steps
from cltheory_core.training.division import Division
from cltheory_core.training.feed import Drawn, Feed
from cltheory_core.training.learners import Stack, build_learner
from cltheory_core.training.member import Member
from cltheory_core.training.optimiser import Optimiser
from cltheory_core.training.replay import Replay
from cltheory_core.training.snapshot import History, Snapshot
from cltheory_core.training.team import ALONE, Team
from cltheory_core.training_options import Training

_SECONDS_BETWEEN_YIELDS = 1


def logged_steps(steps: int, points: int) -> list[int]:
    """Up to `points` evenly spaced steps, ending with the last."""
    return sorted({-(-steps * point // points) for point in range(1, points + 1)})


def is_continuation(shorter: Training, longer: Training) -> bool:
    """Whether a trial that differs only in length passes through the other's last state, and can
    work out its own curves up to there from the other's."""
    early = {s for s in logged_steps(longer.steps, longer.log_points) if s <= shorter.steps}
    return (
        (longer.schedule, longer.warmup) == (shorter.schedule, shorter.warmup) == ("constant", 0)
        and 0 < shorter.steps <= watched_steps(longer)[1]
        and early <= {*logged_steps(shorter.steps, shorter.log_points)}
    )


class PackTrainer:
    """Trains, and analyses at step 0, at the analysers' chosen steps and at the end."""

    def __init__(
        self,
        configs: Sequence[TrialConfig],
        analysers: Sequence[Analyser],
        device: torch.device,
        *,
        jackknife: bool = False,
        capture: bool = False,
        team: Team = ALONE,
    ) -> None:
        """With `capture`, a card replays each step as a CUDA graph, if the parts allow that.

        Each process of a `team` must make and run the same trainer. Only one needs the analysers.
        """
        if len({config.pack_key for config in configs}) != 1:
            raise ValueError(
                "a pack's trials may differ only in seed, temperature, strength, learning rate "
                "and weight decay"
            )
        self._training, self._analysers = configs[0].training, analysers
        self._source = configs[0].dataset.open(device)
        self.members = [
            Member(c, build_learner(c, self._source.moments), jackknife) for c in configs
        ]
        # A search packs a configuration's seeds whatever its parts say. Ours all work under vmap.
        foreign = [part for part in (configs[0].objective, configs[0].encoder) if part.provider]
        self._division = Division(self._training.N, self._training.micro_batch, team)
        whole = not self._division.divides
        batched = whole and all(part.packable(device.type) for part in foreign)
        self._stack = Stack([member.learner for member in self.members], batched=batched)
        self._feed = Feed(configs, self._source)
        self._optimiser = Optimiser(self._stack, [c.training for c in configs], device, team)
        captured = capture and whole and device.type == "cuda" and configs[0].capturable
        self._replay = Replay[Drawn | None](device) if captured else None
        self._device, self.step = device, 0
        self._totals: dict[str, Tensor] = {}
        """Each curve's sum by member, over the steps since the last logged one."""
        self._fixed_losses: dict[int, Tensor] = {}
        """At each watched step so far, the loss by member and by fixed batch."""
        self._shorter: Sequence[Snapshot] = ()
        """The last states of shorter trials, to skip to once the controls are measured."""

    @property
    def extendable(self) -> bool:
        """Whether nothing that it does depends on its length, so that a longer trial can go on."""
        steady = (self._training.schedule, self._training.warmup) == ("constant", 0)
        hooked = type(self.members[0].learner).after_step is not Learner.after_step
        return steady and not hooked and not any(analyser.steps for analyser in self._analysers)

    def run(self) -> Iterator[None]:
        """Does the work. It yields after each step and each analysis, and can be saved at any."""
        try:
            yield from self._run()
        finally:
            self._make_room()

    def _run(self) -> Iterator[None]:
        if (team := self._division.team).size > 1:
            step = self._shorter[0].history.step if self._shorter else self.step
            team.check_alike(step, self._feed.aside().next().views)
        last = self._training.steps
        logged = [0, *logged_steps(last, self._training.log_points)]
        logged_before = {stop: start for start, stop in itertools.pairwise(logged)}
        analysed = {0, last, *(step for analyser in self._analysers for step in analyser.steps)}
        while True:
            yield from self.watch()
            if self.step in analysed:
                yield from self._analyse()
            if not self._running():
                return
            if self._shorter:
                self._skip_ahead(logged)
                continue
            with arithmetic():
                self._update()
            if (since := logged_before.get(self.step)) is not None:
                self._log(since, self.step)
            yield

    def snapshot(self, row: int) -> Snapshot:
        """It shares memory with the trainer, so save it before going on."""
        member = self.members[row]
        history = History(
            step=self.step,
            logged_at=member.step,
            analysed_at=member.analysed_at,
            device=self._device.type,
            measurements=member.measurements,
            notes=member.notes,
            charts=member.charts,
            finished=member.state == "finished",
        )
        tensors = {
            "learner": member.learner.state_dict(),
            "feed": self._feed.position(member.config.seed),
            "totals": {name: total[row] for name, total in self._totals.items()},
            "fixed_losses": {str(step): rows[row] for step, rows in self._fixed_losses.items()},
        }
        return Snapshot(history, tensors | self._optimiser.state_of(row))

    def restore(self, snapshots: Sequence[Snapshot]) -> None:
        """Before `run`: one for each member, all from one step and from this type of device."""
        step, first = snapshots[0].history.step, snapshots[0].tensors
        if {(s.history.step, s.history.device) for s in snapshots} != {(step, self._device.type)}:
            raise ValueError("a pack resumes from one step, on the type of device that it left")
        if snapshots[0].history.finished:
            self._shorter = snapshots
            return
        self._load(snapshots)
        for member, history in zip(self.members, (s.history for s in snapshots), strict=True):
            member.step, member.analysed_at = history.logged_at, history.analysed_at
            member.measurements, member.notes = [*history.measurements], [*history.notes]
            member.charts.update(history.charts)
        self._totals = {
            name: torch.stack([s.tensors["totals"][name] for s in snapshots]).to(self._device)
            for name in first["totals"]
            if all(name in s.tensors["totals"] for s in snapshots)  # Zeros may be left out.
        }
        saved = [snapshot.tensors.get("fixed_losses", {}) for snapshot in snapshots]
        self._fixed_losses = {
            int(step): torch.stack([one[step] for one in saved])
            for step in saved[0]
            if all(step in one for one in saved)
        }

    def _load(self, snapshots: Sequence[Snapshot]) -> None:
        """All that decides the next update."""
        self.step, positions = snapshots[0].history.step, {}
        for member, snapshot in zip(self.members, snapshots, strict=True):
            member.learner.load_state_dict(snapshot.tensors["learner"])
            member.learner.progress = max(self.step - 1, 0) / max(self._training.steps, 1)
            positions[member.config.seed] = snapshot.tensors["feed"]
        self._feed.seek(self.step, positions)
        self._optimiser.restore([snapshot.tensors for snapshot in snapshots])

    def _skip_ahead(self, logged: Sequence[int]) -> None:
        """To the shorter trials' last step. Their curves' points are merged into this one's."""
        snapshots, self._shorter = self._shorter, ()
        self._load(snapshots)
        tables = [{(m.metric, m.step): m.value for m in s.history.measurements} for s in snapshots]
        names = [name for name, _ in tables[0] if name in snapshots[0].tensors["totals"]]
        self._totals = {
            name: torch.zeros(len(tables), dtype=torch.double).to(self._device) for name in names
        }
        theirs = [0, *(step for name, step in tables[0] if name == LOSS.name)]
        for start, stop in itertools.pairwise(theirs):
            for name, total in self._totals.items():
                means = torch.tensor([table[name, stop] for table in tables], dtype=torch.double)
                total.add_(means.to(self._device), alpha=stop - start)
            if stop in logged:
                self._log(logged[logged.index(stop) - 1], stop)

    def _log(self, start: int, stop: int) -> None:
        self._record({n: total / (stop - start) for n, total in self._totals.items()}, start, stop)
        torch._foreach_zero_([*self._totals.values()])

    def _running(self) -> list[Member]:
        return [member for member in self.members if member.state == "running"]

    def _analyse(self) -> Iterator[None]:
        due = [a for a in self._analysers if self.step == 0 or self.step in a.steps]
        for member in self._running():
            if member.analysed_at == self.step:
                continue
            self._make_room()
            if self.step == self._training.steps:
                member.finish(self._analysers, self._source)
            else:
                member.analyse(due, self._source, self.step)
            yield

    def _update(self) -> None:
        """One step. Nothing here waits for the device."""
        self._optimiser.schedule(self.step)
        drawn = self._feed.draw()
        if self._replay:
            self._replay(self._learn, drawn, self.members[0].learner.phase())
        else:
            self._learn(drawn)
        with torch.no_grad():
            for member in self.members:
                # Past Module.__setattr__, which for a large pack takes as long as a captured step.
                vars(member.learner)["progress"] = self.step / self._training.steps
                member.learner.after_step()
        self.step += 1

    def _learn(self, drawn: Drawn | None) -> None:
        """All of a step that a CUDA graph can hold."""
        curves = self._curves(self._feed.batch(drawn))
        with tensor_cores(self._training.precision):
            self._optimiser.update(curves[LOSS.name].sum())
        for name in curves.keys() - self._totals.keys():
            self._totals[name] = torch.zeros_like(curves[name], dtype=torch.double)
        self._totals = {n: self._totals[n].add_(values.detach()) for n, values in curves.items()}

    def _curves(self, batches: Batch) -> dict[str, Tensor]:
        precision = training_in(self._training.precision, packed=len(self.members) > 1)
        with precision, self._division.applied():
            return self._stack(batches)

    def _make_room(self) -> None:
        if self._replay:
            self._replay.release()

    def watch(self) -> Iterator[None]:
        """The loss on the fixed batches, if due. At the last step it tells who has converged."""
        due = self._training.steps and self.step in watched_steps(self._training)
        if not due or self.step in self._fixed_losses or not self._running():
            return
        self._make_room()
        feed, losses, rested = self._feed.aside(), [], time.monotonic()
        for _ in range(batch_count(self._training)):
            losses.append(self._loss_of(feed))
            if time.monotonic() > rested + _SECONDS_BETWEEN_YIELDS:
                yield
                rested = time.monotonic()
        self._fixed_losses[self.step] = torch.stack(losses, dim=1)
        for row, member in enumerate(self.members):
            if member.state == "running" and self.step == self._training.steps:
                found = convergence(
                    {s: t[row] for s, t in self._fixed_losses.items()}, self._training
                )
                member.measurements += [
                    Measurement(n, self.step, "embedding", v) for n, v in found.items()
                ]

    def _loss_of(self, feed: Feed) -> Tensor:
        """Of its next batch, leaving no trace. Gradients stay on: a plug-in may take some."""
        learners = (member.learner for member in self.members)
        buffers = [(one, name, b.clone()) for one in learners for name, b in one.named_buffers()]
        with torch.random.fork_rng(devices=[]), arithmetic():
            loss = self._curves(feed.next())[LOSS.name].detach()
        for learner, name, before in buffers:
            learner.get_buffer(name).detach().copy_(before)
        return loss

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
        tensors = [*self._stack.parameters.values(), *self._optimiser.moments()]
        rows = [t.isfinite().reshape(len(self.members), -1).all(dim=1) for t in tensors]
        return torch.stack(rows).all(dim=0).tolist() if rows else [True] * len(self.members)
