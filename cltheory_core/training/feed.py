"""Each step's inputs for a pack."""

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Samples, Source
from cltheory_core.data.sources import DrawnSource
from cltheory_core.objectives.base import Batch
from cltheory_core.streams import stream
from cltheory_core.training.views import SmallViews, Views


def fixed_batch(config: TrialConfig) -> Batch:
    """All that a trial with one fixed batch trains on. It is the same on every device."""
    source = config.dataset.open(cpu := torch.device("cpu"))
    x, labels = next(source.batches(config.training.N, stream(config.seed, "batches", cpu)))
    standardise = config.standardiser(source.moments)
    generator = stream(config.seed, "objective", cpu)
    side = config.objective.batch_side_input(x, standardise, config.training.d, generator)
    return Batch(x[None], labels, side)


class Drawn(NamedTuple):
    """All that is random in one step. Each tensor has a row for each seed."""

    x: Tensor
    labels: Tensor | None
    noise: Tensor | None
    augmentations: Sequence[Sequence[Tensor]]
    """By size of view, and then by stage."""


class Feed:
    """Draws for each seed, and then augments the whole pack at once.

    A member gets just what it would get alone, whoever else is in the pack. Members of one seed
    and strength share a *block* of views.
    """

    def __init__(self, configs: Sequence[TrialConfig], source: Source) -> None:
        self._shared, self._source = configs[0], source
        self._standardise = self._shared.standardiser(source.moments)
        self._recipe, device = self._shared.objective.batch_recipe(), source.moments.mean.device
        members = [(c.seed, c.training.augmentation_strength) for c in configs]
        blocks, by_seed = [*dict.fromkeys(members)], {config.seed: config for config in configs}
        self._seeds, training = [*by_seed], self._shared.training
        self._seed_to_block = _Spread([self._seeds.index(seed) for seed, _ in blocks], device)
        self._seed_to_member = _Spread([self._seeds.index(seed) for seed, _ in members], device)
        self._block_to_member = _Spread([*map(blocks.index, members)], device)
        self._makers = _makers(self._shared, source, [strength for _, strength in blocks])
        self._fixed = self._one_hot = None
        if self._shared.encoder.has_free_vectors:
            views = self._recipe.copies if self._recipe.views else 1
            sides = len(self._shared.dataset.info.widths) or 1
            rows = torch.eye(training.N, device=device).repeat(1, sides)
            self._one_hot = rows.expand(len(configs), views, -1, -1)
        if self._recipe.fixed:
            fields = _by_field([fixed_batch(c).to(device) for c in by_seed.values()])
            self._fixed = Batch._make(map(self._seed_to_member, fields))
        self._sources = dict.fromkeys(by_seed, source)
        if size := training.train_size:
            self._sources = {
                s: DrawnSource(source, size, stream(s, "training_set", device)) for s in by_seed
            }
        self._start(own=True)

    def aside(self) -> Self:
        """A feed of other batches, which no update has seen. They are the same at each call."""
        other = copy.copy(self)
        other._start(own=False)
        return other

    def _start(self, *, own: bool) -> None:
        seeds, device = self._seeds, self._source.moments.mean.device
        self._batch_streams = {s: stream(s if own else ~s, "batches", device) for s in seeds}
        self._batches = {seed: self._samples(seed) for seed in seeds}
        self._view_streams = {s: stream(s if own else ~s, "views", device) for s in seeds}
        self._noise_streams = {s: stream(s if own else ~s, "objective", device) for s in seeds}
        self._epoch, self._step = self._sources[seeds[0]].epoch(self._shared.training.N), 0
        self._epoch_starts = {s: g.get_state() for s, g in self._batch_streams.items()}

    def _samples(self, seed: int, done: int = 0) -> Iterator[Samples]:
        size, generator = self._shared.training.N, self._batch_streams[seed]
        if self._one_hot is None:
            return self._sources[seed].batches(size, generator, done)
        first = self._source.batches(size, stream(seed, "batches", generator.device))
        return itertools.repeat(next(first))

    def draw(self) -> Drawn | None:
        """Moves every stream on by a step. A fixed batch has nothing to draw."""
        if self._fixed:
            return None
        objective, d, rows, draws = self._shared.objective, self._shared.training.d, [], []
        for seed, samples in self._batches.items():
            x, labels = next(samples)
            noise = objective.batch_side_input(x, self._standardise, d, self._noise_streams[seed])
            rows.append((x, labels, noise))
            draws.append([maker.draw(x, self._view_streams[seed]) for maker in self._makers])
        self._step += 1
        if self._step % self._epoch == 0:
            self._epoch_starts = {s: g.get_state() for s, g in self._batch_streams.items()}
        x, labels, noise = _by_field(rows)
        return Drawn(x, labels, noise, [*map(_by_field, zip(*draws, strict=True))])

    def batch(self, drawn: Drawn | None) -> Batch:
        """With a row for each member. It is a pure function of what was drawn."""
        if drawn is None:
            assert self._fixed
            return self._fixed
        views, *small = self._views(drawn)
        labels, noise = map(self._seed_to_member, (drawn.labels, drawn.noise))
        return Batch(views, labels, noise, *small)

    def next(self) -> Batch:
        return self.batch(self.draw())

    def _views(self, drawn: Drawn) -> list[Tensor]:
        """Those of full size, and any small ones: (members, views, N, ...)."""
        if self._one_hot is not None:
            return [self._one_hot]
        if not self._recipe.views:
            return [self._seed_to_member(drawn.x)[:, None]]
        x, labels = self._seed_to_block(drawn.x), self._seed_to_block(drawn.labels)
        views = [
            maker.of(x, labels, [*map(self._seed_to_block, draws)])
            for maker, draws in zip(self._makers, drawn.augmentations, strict=True)
        ]
        if self._shared.training.anchor == "clean":
            views[0] = torch.cat([x[:, None], views[0]], dim=1)
        return [*map(self._block_to_member, views)]

    def position(self, seed: int) -> dict[str, torch.Tensor]:
        """Where this seed's streams stand."""
        return {
            "batches": self._epoch_starts[seed],
            "views": self._view_streams[seed].get_state(),
            "objective": self._noise_streams[seed].get_state(),
        }

    def seek(self, step: int, positions: Mapping[int, Mapping[str, torch.Tensor]]) -> None:
        """Move a new feed to where `position` found each seed after this many steps."""
        self._step = step
        for seed, position in positions.items():
            self._epoch_starts[seed] = position["batches"]
            self._batch_streams[seed].set_state(position["batches"])
            self._view_streams[seed].set_state(position["views"])
            self._noise_streams[seed].set_state(position["objective"])
            self._batches[seed] = self._samples(seed, step % self._epoch)


class _Spread:
    """Gives these rows of a tensor, in this order. They include every row."""

    def __init__(self, rows: list[int], device: torch.device) -> None:
        self._rows = None if rows == [*range(len(rows))] else torch.tensor(rows).to(device)

    def __call__(self, tensor: Any) -> Any:
        unchanged = tensor is None or self._rows is None
        return tensor if unchanged else tensor.index_select(0, self._rows)


def _makers(config: TrialConfig, source: Source, strengths: Sequence[float]) -> list[Views]:
    if not config.has_views:
        return []
    recipe, stages, n = config.objective.batch_recipe(), config.augmentations, config.training.N
    count = recipe.copies - (clean := config.training.anchor == "clean")
    small = [SmallViews(stages, source, recipe.small, n, strengths)] if recipe.small else []
    return [Views(stages, source, count, n, strengths, makes_first=not clean), *small]


def _by_field(rows: Sequence[Sequence[Any]]) -> list[Any]:
    return [*map(_stacked, zip(*rows, strict=True))]


def _stacked(rows: Sequence[Any]) -> Any:
    """Of tensors, or None if the field is absent."""
    if rows[0] is None:
        return None
    return rows[0][None] if len(rows) == 1 else torch.stack(list(rows))
