"""What an analyser measures: embeddings of held-out data, and in a trial the network itself."""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Literal, Self, TypeAlias, TypeVar, cast

import torch
from torch import Tensor, nn

from cltheory_core.augmentations.base import NO_ROWS, ODD_ROWS, Pipeline
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Dataset, Samples, Source, Split
from cltheory_core.data.synthetic.base import SyntheticDataset
from cltheory_core.encoders.base import Network
from cltheory_core.metrics import BLOCKS, Layer
from cltheory_core.objectives.base import Learner
from cltheory_core.passes import per_pass
from cltheory_core.streams import Purpose, stream

Inputs: TypeAlias = Literal["augmented", "clean"]
T = TypeVar("T")

_VALUES_PER_CHUNK = 1 << 18
_MOST_VALUES_KEPT = 1 << 23  # 32 MiB: one seed's views at the default sizes.
_MOST_ZEROS, _MOST_OF_OTHER_CLASSES = 0.01, 0.05
LEAST_SAMPLES = 32
_STREAMS: dict[Split, Purpose] = {
    "train": "references",
    "labelled": "references",
    "validation": "validation",
}


class NonFiniteOutput(ArithmeticError):
    """The network's outputs, or their norms, overflowed or are NaN."""


class Unmeasurable(ArithmeticError):
    """An analyser's quantities are undefined for this network. The message says why."""


class Unavailable(Unmeasurable):
    """The subject lacks what an analyser reads, as a file of embeddings lacks its network."""

    def __init__(self, needed: str) -> None:
        super().__init__(f"it needs {needed}")
        self.needed = needed


def directions(z: Tensor) -> Tensor:
    """u = z/|z| for (samples, ..., d), however small z is.

    A sample with a z of exactly 0 has no direction, and is dropped. Raises `Unmeasurable` if more
    than 1% are.
    """
    norms = z.double().norm(dim=-1, keepdim=True)
    kept = (norms > 0).flatten(1).all(dim=1)
    if (zeros := len(z) - int(kept.sum())) > _MOST_ZEROS * len(z):
        raise Unmeasurable(f"{zeros} of {len(z)} embeddings are zero, and so have no direction")
    unit: Tensor = (z / norms).to(z.dtype)
    return unit[kept] if zeros else unit


def dropped_note(before: int, after: int) -> list[str]:
    dropped = f"{before - after} of {before} samples have an embedding of exactly zero"
    return [f"{dropped}, and are left out of what is measured on u"] if after < before else []


class Subject(ABC):
    """The embeddings and features that an analyser measures. `Analyser.measure` receives one.

    They come from a trial's network, or from the arrays that were given to `analyze`. Do not
    construct a subject. Its samples depend only on the seed, so the untrained control is measured
    on the same samples as the trained network.

    Attributes:
        scored: The name of the held-out split to measure on. Pass it to `features` as `split`.

    Example:
        >>> import cltheory
        >>> class WorstPair(cltheory.Analyser):
        ...     metrics = (cltheory.Metric("worst_cosine", "The lowest cosine of two views."),)
        ...     def measure(self, subject):
        ...         u, v = subject.unit_pairs(self.samples)
        ...         return cltheory.Findings({"worst_cosine": float((u * v).sum(dim=1).min())})
        >>> spec = {"parameters": {"steps": 5}, "analysers": {WorstPair: {"samples": 64}}}
        >>> -1 <= cltheory.run(spec, progress=False).rows()[0]["worst_cosine"] <= 1
        True
    """

    normalised = False
    """Whether the embeddings were scaled to one length, which leaves only u to measure."""
    is_whole_network = False
    """Whether they are what the objective shaped, and not one side of the projector or a file's."""

    left_out: int | None = None
    """The block of held-out samples that it lacks, if it is a jackknife's replicate."""

    def __init__(self, config: TrialConfig, scored: Split, device: torch.device) -> None:
        self.config, self.scored, self.device = config, scored, device
        self._known: dict[Hashable, Any] = {}

    @abstractmethod
    def embeddings(self, count: int, inputs: Inputs, split: Split | None = None) -> Tensor:
        """Return the embeddings z of distinct samples, of shape (count, d).

        Args:
            count: The number of samples. A stored split that has fewer gives all that it has.
            inputs: `clean` to embed the samples themselves, or `augmented` to embed a view of each.
            split: The split to take the samples from. By default it is `scored`.
        """

    @abstractmethod
    def labelled_embeddings(self, split: Split, count: int) -> Samples:
        """z of clean samples, with their labels."""

    @abstractmethod
    def features(self, split: Split, count: int, inputs: Inputs) -> Samples:
        """Return the features before the projector as `x`, with their labels, if any, as `y`.

        Args:
            split: `train` for training samples, or `subject.scored` for held-out samples.
            count: The number of samples. A stored split that has fewer gives all that it has.
            inputs: `clean` for the samples themselves, or `augmented` for a view of each.
        """

    @abstractmethod
    def embedded_pairs(self, count: int, split: Split | None = None) -> Tensor:
        """z of two augmented views of distinct samples: (count, 2, d)."""

    def unit_pairs(self, count: int) -> tuple[Tensor, Tensor]:
        """Return u and v, the normalised embeddings of two views of each held-out sample.

        A sample whose embedding is exactly zero has no direction, and is left out. If more than 1%
        are zero, or there are no second views, cltheory withholds the analyser's values.

        Args:
            count: The number of samples. A stored split that has fewer gives all that it has.

        Returns:
            Two tensors of shape (count, d), whose rows have length 1.
        """
        key = ("unit pairs", self.scored, count)
        units = self.once(key, lambda: directions(self.embedded_pairs(count)))
        return units[:, 0].contiguous(), units[:, 1].contiguous()

    def unit_partners(self, count: int) -> tuple[Tensor, Tensor]:
        """u and v of each scored pair: its two views, or its two sides in their own towers."""
        return self.unit_pairs(count)

    def on(self, split: Split) -> Self:
        """The same subject, scored on another split."""
        other = copy.copy(self)
        other.scored = split
        return other

    @property
    def whole(self) -> Self:
        """With no block left out."""
        return self._without(None)

    def _without(self, block: int | None) -> Self:
        other = copy.copy(self)
        other.left_out = block
        return other

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        """`work()`, shared by all analysers of this subject, whichever split they score."""
        return self.for_all_blocks((self.left_out, key), work)

    def for_all_blocks(self, key: Hashable, work: Callable[[], T]) -> T:
        """Like `once`, for work that stays the same when some held-out samples are left out."""
        if key not in self._known:
            self._known[key] = work()
        return cast(T, self._known[key])

    def kept(self, rows: Tensor, split: Split, count: int) -> Tensor:
        """These rows, one for each of the split's samples, less those of the block left out."""
        return rows

    def in_trial(self, needed: str = "the inputs, and not only their embeddings") -> TrialSubject:
        """Itself, for an analyser that reads more than embeddings. Raises `Unavailable`."""
        if not isinstance(self, TrialSubject):
            raise Unavailable(needed)
        return self


class TrialSubject(Subject):
    """A network on its data. It must be in evaluation mode, and not change while this is in use."""

    def __init__(
        self,
        config: TrialConfig,
        network: Network,
        source: Source,
        scored: Split = "held_out",
        learner: Learner | None = None,
        jackknife: bool = False,
    ) -> None:
        super().__init__(config, scored, source.moments.mean.device)
        self.network, self.moments = network, source.moments
        self.is_whole_network = not isinstance(network, Side)
        self._source, self._learner, self._jackknife = source, learner, jackknife

    @property
    def learner(self) -> Learner | None:
        """Holds the objective's own heads."""
        if not self.is_whole_network:
            raise Unavailable("the objective's own heads, which belong to the whole network")
        return self._learner

    @property
    def pipeline(self) -> Pipeline:
        stages = self.config.augmentations
        return self.for_all_blocks("pipeline", lambda: Pipeline(stages, self._source))

    def replicates(self) -> list[TrialSubject]:
        """Itself without each block of stored held-out data. The other samples keep their views."""
        if not self._jackknife or self.config.dataset.info.held_out_size is None:
            return []
        return [self._without(block) for block in range(BLOCKS)]

    def blocks(self, split: Split, count: int) -> Tensor | None:
        """The block of each of the split's samples, if they are stored and held out."""
        return self._source.blocks(split, count, self._stream(split))

    def kept(self, rows: Tensor, split: Split, count: int) -> Tensor:
        blocks = None if self.left_out is None else self.blocks(split, count)
        return rows if blocks is None else rows[blocks != self.left_out]

    def mapped(
        self,
        name: Hashable,
        function: Callable[[Tensor], Tensor],
        split: Split,
        count: int,
        views: int,
    ) -> Samples:
        """The `outputs` of a function on `chunks`. Under one name, it runs only once."""

        def work() -> Samples:
            if views == 2:
                return outputs(function, self.whole._paired_views(split, count))
            return outputs(function, self.whole.chunks(split, count, views))

        x, y = self.for_all_blocks((name, split, count, views), work)
        x = self.kept(x.unflatten(0, (-1, views or 1)), split, count).flatten(0, 1)
        return Samples(x, None if y is None else self.kept(y, split, count))

    def of(self, dataset: Dataset) -> TrialSubject:
        """The same network, on another data set."""

        def subject() -> TrialSubject:
            config = dataclasses.replace(self.config, dataset=dataset)
            source = dataset.open(self.device)
            return TrialSubject(config, self.network, source, jackknife=self._jackknife)

        other = self.for_all_blocks(("dataset", dataset.label, dataset.info), subject)
        return other.on(self.scored)._without(self.left_out)

    def at(self, layer: Layer) -> TrialSubject:
        """The same samples, with this layer as both features and embedding, and its width as d."""

        def subject() -> TrialSubject:
            side = Side(self.network, layer)
            width = side(next(self.chunks("held_out", 1, views=0)).x).shape[1]
            training = self.config.training.model_copy(update={"d": width})
            config = dataclasses.replace(self.config, training=training)
            return TrialSubject(config, side, self._source, jackknife=self._jackknife)

        return (
            self.for_all_blocks(("layer", layer), subject).on(self.scored)._without(self.left_out)
        )

    def embeddings(self, count: int, inputs: Inputs, split: Split | None = None) -> Tensor:
        if inputs == "augmented" and split is None:
            return self.embedded_pairs(count)[:, 0].contiguous()
        views = int(inputs == "augmented")
        return self.mapped("z", self.network, split or self.scored, count, views).x

    def labelled_embeddings(self, split: Split, count: int) -> Samples:
        return self.mapped("z", self.network, self.labelled(split), count, views=0)

    def features(self, split: Split, count: int, inputs: Inputs) -> Samples:
        views = int(inputs == "augmented")
        return self.mapped("features", self.network.features, self.labelled(split), count, views)

    def labelled(self, split: Split) -> Split:
        """The same split, less any samples that lack a label."""
        return "labelled" if split == "train" and self.config.dataset.info.unlabelled else split

    def chunks(self, split: Split, count: int, views: int) -> Iterator[Samples]:
        """Clean samples if `views` is 0, or else that many consecutive views of each."""
        generator = self._stream(split)
        for (x, y), kept in self._clean(split, count, generator):
            if views:
                labels = None if y is None else y.repeat_interleave(views)
                copies = Samples(x.repeat_interleave(views, dim=0), labels)
                x = self.view(copies, generator, ODD_ROWS if views > 1 else NO_ROWS)
            if kept is None:
                yield Samples(x, y)
            elif kept.any():
                yield Samples(x[kept.repeat_interleave(views or 1)], None if y is None else y[kept])

    def training_pairs(self, split: Split, count: int) -> Iterator[Tensor]:
        """`count` pairs as the objective gets them, in chunks of shape (2, n, ...).

        A split that has fewer samples is gone through again, with fresh views.
        """
        generator = self._stream(split)
        while count:
            for samples, kept in self._clean(split, count, generator):
                count -= len(samples.x)
                pairs = self.paired(samples, generator)
                if kept is None or kept.any():
                    yield pairs if kept is None else pairs[:, kept]

    def paired(self, samples: Samples, generator: torch.Generator) -> Tensor:
        """(2, n, ...): two views of each sample, or the sample and one view, as in training."""
        x, y = samples
        if self.config.training.anchor == "clean":
            return torch.stack([x, self.view(samples, generator, slice(None))])
        twice = Samples(torch.cat([x, x]), None if y is None else torch.cat([y, y]))
        return self.view(twice, generator, slice(len(x), None)).reshape(2, *x.shape)

    def view(self, samples: Samples, generator: torch.Generator, later: slice = NO_ROWS) -> Tensor:
        strength = self.config.training.augmentation_strength
        return self.pipeline.view(samples, strength, generator, later)

    def unit_pairs(self, count: int) -> tuple[Tensor, Tensor]:
        if self.config.objective.two_towers:
            raise Unavailable("two views in one tower")
        return super().unit_pairs(count)

    def unit_partners(self, count: int) -> tuple[Tensor, Tensor]:
        if not self.config.objective.two_towers:
            return self.unit_pairs(count)
        if (learner := self.learner) is None:
            raise Unavailable("both towers")
        sides = [
            self.mapped("z" if tower is self.network else "partner", tower, self.scored, count, 0).x
            for tower in learner.network.towers
        ]
        u, v = directions(torch.stack(sides, dim=1)).unbind(1)
        return u, v

    def inputs(self, count: int, views: int = 0) -> Tensor:
        """The scored samples themselves, flattened, or so many consecutive views of each."""
        return self.mapped("inputs", nn.Flatten(), self.scored, count, views).x

    def embedded_pairs(self, count: int, split: Split | None = None) -> Tensor:
        z = self.mapped("z", self.network, split or self.scored, count, views=2).x
        return z.view(-1, 2, z.shape[1])

    def _paired_views(self, split: Split, count: int) -> Iterator[Samples]:
        config, chunks = self.config, self.chunks(split, count, views=2)
        if self.device.type != "cpu" or not isinstance(config.dataset, SyntheticDataset):
            return chunks
        if 2 * count * math.prod(config.dataset.info.shape) > _MOST_VALUES_KEPT:
            return chunks
        law = [(type(p), p.model_dump_json()) for p in (config.dataset, *config.augmentations)]
        drawn = _drawn(*law, config.training.augmentation_strength, config.seed, split, count)
        if not drawn:
            drawn[:] = chunks
        # Copies, because a plug-in's network may change its input in place.
        return (Samples(x.clone(), y) for x, y in drawn)

    def _stream(self, split: Split) -> torch.Generator:
        return stream(self.config.seed, _STREAMS.get(split, "held_out"), self.device)

    def _clean(
        self, split: Split, count: int, generator: torch.Generator
    ) -> Iterator[tuple[Samples, Tensor | None]]:
        """Each chunk, and which of its samples a replicate keeps."""
        info = self.config.dataset.info
        half = info.held_out_size and info.held_out_size // 2
        if split in ("validation", "test") and half is not None and half < LEAST_SAMPLES:
            raise Unmeasurable(f"half of the held-out split is only {half} samples")
        size = max(16, per_pass(_VALUES_PER_CHUNK, self.device) // math.prod(info.shape))
        blocks = None
        if self.left_out is not None:
            blocks = self._source.blocks(split, count, generator.clone_state())
        kept = (
            itertools.repeat(None) if blocks is None else blocks.ne(self.left_out or 0).split(size)
        )
        return zip(self._source.chunks(split, count, size, generator), kept, strict=False)


def check_classes(subject: Subject, known: Tensor, truth: Tensor) -> list[str]:
    """Raises `Unmeasurable` if an accuracy on stored data would tell more of its split than of the
    features. `known` are the classes that can be predicted. Gives a note on a few others."""
    if subject.config.dataset.info.train_size is None:
        return []
    others = int((~torch.isin(truth, known.to(truth.device))).sum())
    words = f"{others:,} of the {len(truth):,} held-out samples are of classes that training lacks"
    if others > _MOST_OF_OTHER_CLASSES * len(truth):
        raise Unmeasurable(words)
    if known.min() == known.max() or truth.min() == truth.max():
        raise Unmeasurable("the training or the held-out samples are all of one class")
    return [f"{words}, and count as errors"] if others else []


def outputs(function: Callable[[Tensor], Tensor], chunks: Iterator[Samples]) -> Samples:
    """Raises `NonFiniteOutput`."""
    results = [(function(x), y) for x, y in chunks]
    values = torch.cat([output for output, _ in results])
    if not values.norm(dim=-1).isfinite().all():
        raise NonFiniteOutput
    labels = [y for _, y in results if y is not None]
    return Samples(values, torch.cat(labels) if labels else None)


class Side(Network):
    """Its features and its embedding are both that layer, so any analyser measures there."""

    def __init__(self, whole: Network, layer: Layer) -> None:
        super().__init__(whole if layer == "embedding" else _Features(whole), nn.Identity())


class _Features(nn.Module):
    def __init__(self, whole: Network) -> None:
        super().__init__()
        self.whole = whole

    def forward(self, x: Tensor) -> Tensor:
        return self.whole.features(x)


@functools.lru_cache(maxsize=8)
def _drawn(*key: Hashable) -> list[Samples]:
    """A place for a law's views, which all trials of one seed share."""
    return []
