"""Given embeddings in the place of a network, so that the analysers run on them unchanged."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn, cast

import numpy as np
import torch
from torch import Tensor

from cltheory_core.analysers.subject import Inputs, Subject, Unavailable
from cltheory_core.config import TrialConfig
from cltheory_core.data.arrays import Array, held_out_fifth
from cltheory_core.data.base import DataInfo, Samples, Split
from cltheory_core.embeddings.given import Given
from cltheory_core.streams import permutation, stream

_INPUTS, _NETWORK = "the inputs, and not only their embeddings", "the network"


class NeedsTrainingRows(Exception):
    """An analyser that was scoring every row has asked for others to fit on."""


class GivenSubject(Subject):
    """The rows are both features and embedding. Whatever else is asked for is `Unavailable`.

    Unless `split`, every row is scored and none is for training: what is fitted on a row is never
    scored on it.
    """

    is_whole_network = of_a_trial = False

    def __init__(self, given: Given, trial: TrialConfig, *, split: bool) -> None:
        """`trial` gives the objective, N and the seed."""
        self._given, self._known = given, {}
        self.scored, self.device = "held_out", torch.device("cpu")
        self.normalised, self.split = given.normalised, split
        train, held_out = split_rows(given)
        self._rows = {"train": train, "held_out": held_out if split else np.arange(len(given.z))}
        d, sizes = given.z.shape[1], (len(train), len(self._rows["held_out"]))
        info = DataInfo((d,), given.classes, *sizes, regression=given.regression)
        dataset, encoder = cast(Any, _Unknown(_INPUTS, info=info)), cast(Any, _Unknown(_NETWORK))
        training = trial.training.model_copy(update={"d": d})
        self.config = TrialConfig(dataset, (), encoder, trial.objective, training, trial.seed)

    @property
    def network(self) -> NoReturn:
        raise Unavailable(_NETWORK)

    @property
    def learner(self) -> NoReturn:
        raise Unavailable(_NETWORK)

    @property
    def moments(self) -> NoReturn:
        raise Unavailable(_INPUTS)

    def chunks(self, split: Split, count: int, views: int) -> Iterator[Samples]:
        raise Unavailable(_INPUTS)

    def training_pairs(self, split: Split, count: int) -> Iterator[Tensor]:
        raise Unavailable(_INPUTS)

    def view(self, samples: Samples, generator: torch.Generator) -> Tensor:
        raise Unavailable("the augmentation")

    def embeddings(self, count: int, inputs: Inputs, split: Split | None = None) -> Tensor:
        return self.features(split or self.scored, count, inputs).x

    def labelled_embeddings(self, split: Split, count: int) -> Samples:
        return self.features(split, count, "clean")

    def features(self, split: Split, count: int, inputs: Inputs) -> Samples:
        rows, labels = self._chosen(split, count), self._given.labels
        y = None if labels is None else torch.from_numpy(labels[rows])
        return Samples(torch.from_numpy(self._given.z[rows]), y)

    def embedded_pairs(self, count: int, split: Split | None = None) -> Tensor:
        if self._given.views is None:
            raise Unavailable("a second view of each sample")
        rows = self._chosen(split or self.scored, count)
        return torch.from_numpy(np.stack([self._given.z[rows], self._given.views[rows]], axis=1))

    def _chosen(self, split: Split, count: int) -> Array:
        if split == "train" and not self.split:
            raise NeedsTrainingRows
        if split not in self._rows:
            raise Unavailable(f"the {split} split of a trial's data")
        rows, generator = self._rows[split], stream(self.config.seed, "held_out", self.device)
        chosen: Array = rows[permutation(generator, len(rows))[:count].numpy()]
        return chosen


def split_rows(given: Given) -> tuple[Array, Array]:
    """The training rows and the held-out ones: as the user split them, or else a fixed fifth."""
    rows = np.arange(len(given.z))
    held_out = held_out_fifth(len(rows)) if given.train_rows is None else rows >= given.train_rows
    return rows[~held_out], rows[held_out]


class _Unknown:
    """A part of the trial behind the embeddings, of which only `known` is."""

    def __init__(self, needed: str, **known: Any) -> None:
        vars(self).update(known, _needed=needed)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise Unavailable(self._needed)
