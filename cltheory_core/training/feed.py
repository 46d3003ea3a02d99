"""Each step's inputs for a pack."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from cltheory_core.augmentations.base import Pipeline
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Source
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

    def views(self) -> list[Tensor]:
        """For each member, two views of its next batch: (2, N, ...)."""
        drawn = {}
        for seed, batches in self._batches.items():
            twice = torch.cat([next(batches)] * 2)
            drawn[seed] = twice, self._pipeline.draw(twice, self._view_streams[seed])
        views = {
            (seed, strength): self._pipeline.apply(*drawn[seed], strength).unflatten(0, (2, -1))
            for seed, strength in set(self._members)
        }
        return [views[member] for member in self._members]

    def noise(self) -> list[Tensor] | None:
        """For each member, its objective's next draws, if the objective needs any."""
        objective, training = self._shared.objective, self._shared.training
        drawn = {
            seed: noise
            for seed, generator in self._noise_streams.items()
            if (noise := objective.draw_noise(training.N, training.d, generator)) is not None
        }
        return [drawn[seed] for seed, _ in self._members] if drawn else None
