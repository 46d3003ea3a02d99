"""Given embeddings in the place of a network, so that the analysers run on them unchanged."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from cltheory_core.analysers.subject import Inputs, Subject, Unavailable
from cltheory_core.config import TrialConfig
from cltheory_core.data.arrays import Array, Arrays, held_out_fifth
from cltheory_core.data.base import DataInfo, Samples, Split
from cltheory_core.data.stored import StoredDataset
from cltheory_core.embeddings.given import Given
from cltheory_core.encoders.base import Encoder, Network
from cltheory_core.streams import permutation, stream


class NeedsTrainingRows(Exception):
    """An analyser that was scoring every row has asked for others to fit on."""


class GivenSubject(Subject):
    """The rows are both features and embedding.

    Unless `split`, every row is scored and none is for training: what is fitted on a row is never
    scored on it.
    """

    def __init__(self, given: Given, trial: TrialConfig, *, split: bool) -> None:
        """`trial` gives the objective, N and the seed."""
        train, held_out = split_rows(given)
        self._given, self.normalised, self.split = given, given.normalised, split
        self._rows = {"train": train, "held_out": held_out if split else np.arange(len(given.z))}
        training = trial.training.model_copy(update={"d": given.z.shape[1]})
        rows = _Rows.of(given, *self._rows.values())
        config = TrialConfig(rows, (), _Identity(), trial.objective, training, trial.seed)
        super().__init__(config, "held_out", torch.device("cpu"))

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


class _Rows(StoredDataset):
    """The embeddings as a data set, by whose sizes an analyser judges whether it suits them."""

    name = "embeddings"
    _given: Given
    _splits: tuple[Array, ...]

    @classmethod
    def of(cls, given: Given, *splits: Array) -> _Rows:
        rows = cls(standardise=False)
        rows._given, rows._splits = given, splits
        return rows

    @property
    def whole(self) -> DataInfo:
        """Without the copy and the hash that `arrays` would take."""
        given, (train, held_out) = self._given, map(len, self._splits)
        return DataInfo(
            given.z.shape[1:], given.classes, train, held_out, regression=given.regression
        )

    def arrays(self) -> Arrays:
        z, y, (train, held_out) = self._given.z, self._given.labels, self._splits
        return Arrays(z[train], z[held_out], *(() if y is None else (y[train], y[held_out])))


class _Identity(Encoder):
    name = "identity"

    def build(self, shape: tuple[int, ...], d: int) -> Network:
        return Network(nn.Identity(), nn.Identity())

    def widest_embedding(self, shape: tuple[int, ...]) -> int:
        return shape[0]
