"""Each step's inputs for a pack."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from cltheory_core.augmentations.base import Pipeline
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Samples, Source
from cltheory_core.objectives.base import Batch
from cltheory_core.streams import stream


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
    augmentations: Sequence[Tensor]


class Feed:
    """Draws for each seed, and then augments the whole pack at once.

    A member gets just what it would get alone, whoever else is in the pack. Members of one seed
    and strength share a *block* of views.
    """

    def __init__(self, configs: Sequence[TrialConfig], source: Source) -> None:
        self._shared, self._source = configs[0], source
        self._pipeline = Pipeline(self._shared.augmentations, source)
        self._standardise = self._shared.standardiser(source.moments)
        self._recipe, device = self._shared.objective.batch_recipe(), source.moments.mean.device
        members = [(c.seed, c.training.augmentation_strength) for c in configs]
        blocks, by_seed = [*dict.fromkeys(members)], {config.seed: config for config in configs}
        self._seeds, self._strengths = [*by_seed], [strength for _, strength in blocks]
        self._copies = 1 if self._shared.training.anchor == "clean" else 2
        """How many views of each sample are drawn."""
        self._seed_to_block = _Spread([self._seeds.index(seed) for seed, _ in blocks], device)
        self._seed_to_member = _Spread([self._seeds.index(seed) for seed, _ in members], device)
        self._block_to_member = _Spread([*map(blocks.index, members)], device)
        by_block = torch.tensor(self._strengths, dtype=torch.double)
        self._by_row = by_block.repeat_interleave(self._copies * self._shared.training.N).to(device)
        self._fixed = None
        if self._recipe.fixed:
            fields = zip(*(fixed_batch(c).to(device) for c in by_seed.values()), strict=True)
            self._fixed = Batch(*(self._seed_to_member(_stacked(field)) for field in fields))
        self._start(own=True)

    def aside(self) -> Self:
        """A feed of other batches, which no update has seen. They are the same at each call."""
        other = copy.copy(self)
        other._start(own=False)
        return other

    def _start(self, *, own: bool) -> None:
        source, size = self._source, self._shared.training.N
        seeds, device = self._seeds, source.moments.mean.device
        self._batch_streams = {s: stream(s if own else ~s, "batches", device) for s in seeds}
        self._batches = {s: source.batches(size, g) for s, g in self._batch_streams.items()}
        self._view_streams = {s: stream(s if own else ~s, "views", device) for s in seeds}
        self._noise_streams = {s: stream(s if own else ~s, "objective", device) for s in seeds}
        self._epoch, self._step = source.epoch(size), 0
        self._epoch_starts = {s: g.get_state() for s, g in self._batch_streams.items()}

    def draw(self) -> Drawn | None:
        """Moves every stream on by a step. A fixed batch has nothing to draw."""
        if self._fixed:
            return None
        objective, d, rows = self._shared.objective, self._shared.training.d, []
        for seed, samples in self._batches.items():
            x, labels = next(samples)
            noise = objective.batch_side_input(x, self._standardise, d, self._noise_streams[seed])
            shape = torch.Size([self._copies * len(x), *x.shape[1:]])
            draws = self._recipe.views and self._pipeline.draw(shape, self._view_streams[seed])
            rows.append((x, labels, noise, *(draws or ())))
        self._step += 1
        if self._step % self._epoch == 0:
            self._epoch_starts = {s: g.get_state() for s, g in self._batch_streams.items()}
        x, labels, noise, *augmentations = map(_stacked, zip(*rows, strict=True))
        return Drawn(x, labels, noise, augmentations)

    def batch(self, drawn: Drawn | None) -> Batch:
        """With a row for each member. It is a pure function of what was drawn."""
        if drawn is None:
            assert self._fixed
            return self._fixed
        if self._recipe.views:
            views = self._block_to_member(self._views(drawn))
        else:
            views = self._seed_to_member(drawn.x)[:, None]
        return Batch(views, self._seed_to_member(drawn.labels), self._seed_to_member(drawn.noise))

    def next(self) -> Batch:
        return self.batch(self.draw())

    def _views(self, drawn: Drawn) -> Tensor:
        """(blocks, 2, N, ...)"""
        x, labels, *draws = map(self._seed_to_block, (drawn.x, drawn.labels, *drawn.augmentations))
        originals = torch.cat([x] * self._copies, dim=1)
        y = None if labels is None else torch.cat([labels] * self._copies, dim=1)
        if any(stage.provider for stage in self._pipeline.stages):  # It may mix a batch's rows.
            views = torch.stack(
                [
                    self._pipeline.apply(
                        Samples(originals[block], None if y is None else y[block]),
                        [numbers[block] for numbers in draws],
                        strength,
                    )
                    for block, strength in enumerate(self._strengths)
                ]
            )
        else:
            rows = Samples(originals.flatten(0, 1), None if y is None else y.flatten(0, 1))
            mixed = len(set(self._strengths)) > 1
            strength = self._by_row if mixed else self._strengths[0]
            views = self._pipeline.apply(rows, [t.flatten(0, 1) for t in draws], strength)
            if mixed and 0 in self._strengths:
                views = views.where((self._by_row > 0).view(-1, *[1] * (views.ndim - 1)), rows.x)
        views = views.reshape(len(x), self._copies, *x.shape[1:])
        return views if self._copies == 2 else torch.cat([x[:, None], views], dim=1)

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
            self._batches[seed] = self._source.batches(
                self._shared.training.N, self._batch_streams[seed], step % self._epoch
            )


class _Spread:
    """Gives these rows of a tensor, in this order. They include every row."""

    def __init__(self, rows: list[int], device: torch.device) -> None:
        self._rows = None if rows == [*range(len(rows))] else torch.tensor(rows).to(device)

    def __call__(self, tensor: Any) -> Any:
        unchanged = tensor is None or self._rows is None
        return tensor if unchanged else tensor.index_select(0, self._rows)


def _stacked(rows: Sequence[Any]) -> Any:
    """Of tensors, or None if the field is absent."""
    if rows[0] is None:
        return None
    return rows[0][None] if len(rows) == 1 else torch.stack(list(rows))
