"""Each step's inputs for a pack."""

import copy
from collections.abc import Mapping, Sequence
from typing import Self

import torch

from cltheory_core.augmentations.base import Pipeline, as_pairs, to_augment
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Source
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


class Feed:
    """Draws once for each seed, and augments once for each seed and strength.

    A member therefore gets just what it would get alone, whoever else is in the pack.
    """

    def __init__(self, configs: Sequence[TrialConfig], source: Source) -> None:
        self._shared, self._source = configs[0], source
        self._members = [(c.seed, c.training.augmentation_strength) for c in configs]
        self._pipeline = Pipeline(self._shared.augmentations, source)
        self._standardise = self._shared.standardiser(source.moments)
        self._recipe, device = self._shared.objective.batch_recipe(), source.moments.mean.device
        fixed = {config.seed: config for config in configs if self._recipe.fixed}
        self._fixed = {seed: fixed_batch(config).to(device) for seed, config in fixed.items()}
        self._start(own=True)

    def aside(self) -> Self:
        """A feed of other batches, which no update has seen. They are the same at each call."""
        other = copy.copy(self)
        other._start(own=False)
        return other

    def _start(self, *, own: bool) -> None:
        source, size = self._source, self._shared.training.N
        seeds, device = {seed for seed, _ in self._members}, source.moments.mean.device
        self._batch_streams = {s: stream(s if own else ~s, "batches", device) for s in seeds}
        self._batches = {s: source.batches(size, g) for s, g in self._batch_streams.items()}
        self._view_streams = {s: stream(s if own else ~s, "views", device) for s in seeds}
        self._noise_streams = {s: stream(s if own else ~s, "objective", device) for s in seeds}
        self._epoch, self._step = source.epoch(size), 0
        self._epoch_starts = {s: g.get_state() for s, g in self._batch_streams.items()}

    def next(self) -> list[Batch]:
        """Each member's next batch."""
        if self._fixed:
            return [self._fixed[seed] for seed, _ in self._members]
        objective, training = self._shared.objective, self._shared.training
        batches = {}
        for seed, samples in self._batches.items():
            x, labels = batch = next(samples)
            generator = self._noise_streams[seed]
            noise = objective.batch_side_input(x, self._standardise, training.d, generator)
            if not self._recipe.views:
                batches[seed, training.augmentation_strength] = Batch(x[None], labels, noise)
                continue
            originals = to_augment(batch, training.anchor)
            draws = self._pipeline.draw(originals.x, self._view_streams[seed])
            for strength in {strength for its, strength in self._members if its == seed}:
                views = as_pairs(x, self._pipeline.apply(originals, draws, strength))
                batches[seed, strength] = Batch(views, labels, noise)
        self._step += 1
        if self._step % self._epoch == 0:
            self._epoch_starts = {s: g.get_state() for s, g in self._batch_streams.items()}
        return [batches[member] for member in self._members]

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
