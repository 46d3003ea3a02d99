"""Each step's inputs for a pack."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from cltheory_core.augmentations.base import Pipeline
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Source
from cltheory_core.objectives.base import Batch
from cltheory_core.streams import stream


class Feed:
    """Draws once for each seed, and augments once for each seed and strength.

    A member therefore gets just what it would get alone, whoever else is in the pack.
    """

    def __init__(self, configs: Sequence[TrialConfig], source: Source) -> None:
        self._shared = configs[0]
        self._members = [(c.seed, c.training.augmentation_strength) for c in configs]
        self._pipeline = Pipeline(self._shared.augmentations, source.moments)
        seeds, device = {config.seed for config in configs}, source.moments.mean.device
        size = self._shared.training.N
        self._batches = {s: source.batches(size, stream(s, "batches", device)) for s in seeds}
        self._view_streams = {s: stream(s, "views", device) for s in seeds}
        self._noise_streams = {s: stream(s, "objective", device) for s in seeds}

    def next(self) -> list[Batch]:
        """Each member's next batch."""
        objective, training = self._shared.objective, self._shared.training
        batches = {}
        for seed, samples in self._batches.items():
            x, labels = next(samples)
            twice = torch.cat([x, x])
            draws = self._pipeline.draw(twice, self._view_streams[seed])
            noise = objective.draw_noise(training.N, training.d, self._noise_streams[seed])
            for strength in {strength for its, strength in self._members if its == seed}:
                views = self._pipeline.apply(twice, draws, strength).unflatten(0, (2, -1))
                batches[seed, strength] = Batch(views, labels, noise)
        return [batches[member] for member in self._members]
