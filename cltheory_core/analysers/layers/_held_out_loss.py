"""The trial's own loss on its evaluation set, ready to be differentiated."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from cltheory_core.analysers.layers._shared import written_out
from cltheory_core.analysers.subject import TrialSubject, Unavailable, Unmeasurable
from cltheory_core.data.base import Samples
from cltheory_core.objectives.base import LOSS, Batch, classifier_of
from cltheory_core.objectives.nce.learner import RacingLearner
from cltheory_core.problems import InvalidInput
from cltheory_core.streams import stream

LARGEST_BATCH = 1024  # Above it the contrastive losses work in tiles, with no second derivative.


class HeldOutLoss:
    """The samples, views and noise are the same on every pass. The trial's weights are not touched.

    The network is in evaluation mode. An objective's own heads stay as in training.
    """

    def __init__(self, subject: TrialSubject, count: int, most: int = LARGEST_BATCH) -> None:
        if subject.learner is None:
            raise Unavailable("the objective's own heads")
        self.learner = written_out(subject.learner)
        self.learner.network.eval()
        if isinstance(self.learner, RacingLearner):  # Its rivals take no part in this loss.
            self.learner.freeze_rivals()
        self._subject, self._drawn = subject, count
        if subject.left_out is not None:
            count = sum(len(x) for x, _ in subject.chunks(subject.scored, count, views=0))
        self._count = count
        self.learner.network.register_forward_hook(self._without_zeros)
        if classifier := classifier_of(self.learner):
            # In float32 a confident softmax rounds to 1, which turns that sample's gradient.
            classifier.register_forward_hook(lambda _, __, logits: logits.double())
        self._has_zeros = False
        self._batches = math.ceil(count / min(subject.config.training.N, most))
        self._fixed: dict[int, Tensor | None] = {}
        smallest, config = count // self._batches, subject.config
        if smallest < 2 or config.objective.conflicts(smallest, config.training.d):
            raise Unmeasurable(f"{config.objective.name} has no loss on {smallest} samples")

    def terms(self) -> Iterator[tuple[Tensor, float]]:
        """Each batch's loss, and its share of the samples. The batches are of nearly one size."""
        generator = stream(self._subject.config.seed, "analysis", self._subject.device)
        for index, samples in enumerate(self._samples()):
            loss = self.learner(self._batch(index, samples, generator))[LOSS.name]
            if not loss.isfinite():
                raise Unmeasurable("the loss on held-out data is not finite")
            if not loss.requires_grad:
                raise Unmeasurable("the network has no weight to differentiate by")
            yield loss, len(samples.x) / self._count

    def notes(self) -> list[str]:
        """How it differs from the loss of training, as far as the passes so far have shown."""
        notes, n, size = [], self._subject.config.training.N, self._count // self._batches
        if size != n and classifier_of(self.learner) is None:  # Whose terms ignore each other.
            notes.append(f"the loss is differentiated on batches of {size}, and not of N = {n}")
        if (recipe := self._subject.config.objective.batch_recipe()).copies > 2 or recipe.small:
            notes.append("the loss is differentiated on two views of full size, and not on all")
        if self._has_zeros:
            notes.append("some embeddings are exactly zero, and give no gradient")
        return notes

    def _without_zeros(self, _: nn.Module, __: object, z: Tensor) -> Tensor:
        """Normalising one would give it a gradient that drowns all the others."""
        zero = (z == 0).all(dim=1, keepdim=True)
        self._has_zeros |= bool(zero.any())
        return torch.where(zero, z.detach(), z)

    def _samples(self) -> Iterator[Samples]:
        chunks = self._subject.chunks(self._subject.scored, self._drawn, views=0)
        x, y = next(chunks)
        for index in range(self._batches):
            size = (self._count + index) // self._batches
            while len(x) < size:
                more = next(chunks)
                x = torch.cat([x, more.x])
                y = None if y is None or more.y is None else torch.cat([y, more.y])
            yield Samples(x[:size], None if y is None else y[:size])
            x, y = x[size:], None if y is None else y[size:]

    def _batch(self, index: int, samples: Samples, generator: torch.Generator) -> Batch:
        config, (x, labels) = self._subject.config, samples
        recipe = config.objective.batch_recipe()
        views = self._subject.paired(samples, generator) if recipe.views else x[None]
        if recipe.fixed:
            return Batch(views, labels, self._fixed_side_input(index, x))
        standardise, d = self.learner.network.standardise, config.training.d
        return Batch(views, labels, config.objective.batch_side_input(x, standardise, d, generator))

    def _fixed_side_input(self, index: int, x: Tensor) -> Tensor | None:
        if index not in self._fixed:
            config, cpu = self._subject.config, torch.device("cpu")
            standardise = config.standardiser(self._subject.moments.to(cpu))
            generator = torch.Generator().manual_seed(config.seed + index)
            try:
                side = config.objective.batch_side_input(
                    x.cpu(), standardise, config.training.d, generator
                )
            except InvalidInput as error:
                raise Unmeasurable(f"a held-out batch {error.problems[0].cause}") from None
            self._fixed[index] = None if side is None else side.to(x.device)
        return self._fixed[index]
