"""A network under analysis, and its outputs on held-out data."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from cltheory_core.augmentations.base import Pipeline
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Moments, Samples, Source, Split
from cltheory_core.encoders.base import Network
from cltheory_core.streams import Purpose, stream

Inputs: TypeAlias = Literal["augmented", "clean"]

_VALUES_PER_CHUNK = 1 << 18
_FEWEST = 32
_STREAMS: dict[Split, Purpose] = {"held_out": "held_out", "validation": "validation"}


class NonFiniteOutput(ArithmeticError):
    """The network's outputs, or their norms, overflowed or are NaN."""


class Unmeasurable(ArithmeticError):
    """An analyser's quantities are undefined for this network. The message says why."""


def directions(z: Tensor) -> Tensor:
    """u = z/|z|, however small z is. Raises `Unmeasurable` where it is zero."""
    norms = z.double().norm(dim=-1, keepdim=True)
    if zeros := int((norms == 0).sum()):
        raise Unmeasurable(f"{zeros} of {len(z)} embeddings are zero, and so have no direction")
    unit: Tensor = (z / norms).to(z.dtype)
    return unit


class Subject:
    """The samples depend on the trial's seed alone, so a control sees the same ones as its result.

    The network must be in evaluation mode, and must not change while this object is in use.
    """

    def __init__(
        self, config: TrialConfig, network: Network, source: Source, *, validation: bool = False
    ) -> None:
        self.config, self.network = config, network
        self.moments: Moments = source.moments
        self.device = source.moments.mean.device
        self.scored: Split = "validation" if validation else "held_out"
        """The split on which to measure."""
        self.fitted: Split = "rest_of_train" if validation else "train"
        """The split on which to fit whatever a measurement needs."""
        self._source = source
        self._pipeline = Pipeline(config.augmentations, source.moments)
        self._pairs: dict[int, tuple[Tensor, Tensor]] = {}

    @functools.cached_property
    def on_validation_data(self) -> Subject:
        """The same network, with no sample of the held-out split in sight."""
        return Subject(self.config, self.network, self._source, validation=True)

    def embeddings(self, count: int, inputs: Inputs, split: Split | None = None) -> Tensor:
        """z of distinct samples: (count, d). The split is `scored` unless given."""
        if inputs == "augmented" and split is None:
            return self._embedded_pairs(count)[0]
        views = int(inputs == "augmented")
        return outputs(self.network, self.chunks(split or self.scored, count, views)).x

    def unit_pairs(self, count: int) -> tuple[Tensor, Tensor]:
        """u and v: the normalised embeddings of two views of each scored sample."""
        first, second = self._embedded_pairs(count)
        return directions(first), directions(second)

    def features(self, split: Split, count: int, inputs: Inputs) -> Samples:
        """The features before the projector, with their labels."""
        chunks = self.chunks(split, count, views=int(inputs == "augmented"))
        return outputs(self.network.features, chunks)

    def chunks(self, split: Split, count: int, views: int) -> Iterator[Samples]:
        """Clean samples if `views` is 0, or else that many consecutive views of each."""
        info = self.config.dataset.info
        if split == "validation" and (held := info.size(split)) is not None and held < _FEWEST:
            raise Unmeasurable(f"the validation split has only {held} samples")
        generator = stream(self.config.seed, _STREAMS.get(split, "references"), self.device)
        size = max(16, _VALUES_PER_CHUNK // math.prod(info.shape))
        for x, y in self._source.chunks(split, count, size, generator):
            if views:
                x = self.view(x.repeat_interleave(views, dim=0), generator)
            yield Samples(x, y)

    def view(self, x: Tensor, generator: torch.Generator) -> Tensor:
        return self._pipeline.view(x, self.config.training.augmentation_strength, generator)

    def _embedded_pairs(self, count: int) -> tuple[Tensor, Tensor]:
        if count not in self._pairs:
            z = outputs(self.network, self.chunks(self.scored, count, views=2)).x
            self._pairs[count] = z[0::2].contiguous(), z[1::2].contiguous()
        return self._pairs[count]


def outputs(function: Callable[[Tensor], Tensor], chunks: Iterator[Samples]) -> Samples:
    """Raises `NonFiniteOutput`."""
    results = [(function(x), y) for x, y in chunks]
    values = torch.cat([output for output, _ in results])
    if not values.norm(dim=-1).isfinite().all():
        raise NonFiniteOutput
    labels = [y for _, y in results if y is not None]
    return Samples(values, torch.cat(labels) if labels else None)
