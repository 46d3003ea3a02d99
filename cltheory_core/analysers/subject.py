"""A network under analysis, and its outputs on held-out data."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from cltheory_core.augmentations.base import Pipeline
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Samples, Source, Split
from cltheory_core.encoders.base import Network
from cltheory_core.streams import stream

Inputs: TypeAlias = Literal["augmented", "clean"]

_VALUES_PER_CHUNK = 1 << 18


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

    def __init__(self, config: TrialConfig, network: Network, source: Source) -> None:
        self.config = config
        self.device = source.moments.mean.device
        self._network, self._source = network, source
        self._pipeline = Pipeline(config.augmentations, source.moments)
        self._pairs: dict[int, tuple[Tensor, Tensor]] = {}

    @property
    def temperature(self) -> float:
        """The objective's temperature. Only for analysers that require one."""
        return float(self.config.objective.model_dump()["temperature"])

    def embeddings(self, count: int, inputs: Inputs) -> Tensor:
        """z of distinct held-out samples: (count, d)."""
        if inputs == "augmented":
            return self._embedded_pairs(count)[0]
        return _outputs(self._network, self._chunks("held_out", count, views=0)).x

    def unit_pairs(self, count: int) -> tuple[Tensor, Tensor]:
        """u and v: the normalised embeddings of two views of each held-out sample."""
        first, second = self._embedded_pairs(count)
        return directions(first), directions(second)

    def features(self, split: Split, count: int, inputs: Inputs) -> Samples:
        """The features before the projector, with their labels."""
        chunks = self._chunks(split, count, views=int(inputs == "augmented"))
        return _outputs(self._network.features, chunks)

    def _embedded_pairs(self, count: int) -> tuple[Tensor, Tensor]:
        if count not in self._pairs:
            z = _outputs(self._network, self._chunks("held_out", count, views=2)).x
            self._pairs[count] = z[0::2].contiguous(), z[1::2].contiguous()
        return self._pairs[count]

    def _chunks(self, split: Split, count: int, views: int) -> Iterator[Samples]:
        """Clean samples if `views` is 0, or else that many consecutive views of each."""
        generator = stream(
            self.config.seed, "held_out" if split == "held_out" else "references", self.device
        )
        size = max(16, _VALUES_PER_CHUNK // math.prod(self.config.dataset.info.shape))
        strength = self.config.training.augmentation_strength
        for x, y in self._source.chunks(split, count, size, generator):
            if views:
                x = self._pipeline.view(x.repeat_interleave(views, dim=0), strength, generator)
            yield Samples(x, y)


def _outputs(function: Callable[[Tensor], Tensor], chunks: Iterator[Samples]) -> Samples:
    results = [(function(x), y) for x, y in chunks]
    outputs = torch.cat([output for output, _ in results])
    if not outputs.norm(dim=-1).isfinite().all():
        raise NonFiniteOutput
    labels = [y for _, y in results if y is not None]
    return Samples(outputs, torch.cat(labels) if labels else None)
