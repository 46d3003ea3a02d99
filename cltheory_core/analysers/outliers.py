"""Analysers that hold a trial's data against outliers: unseen classes, or a second data set."""

from __future__ import annotations

from collections.abc import Iterator

import scipy
from pydantic import Field
from torch import Tensor

from cltheory_core.analysers.second_dataset import DATASET_NAME, ReadsSecondDataset
from cltheory_core.analysers.subject import Subject
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Samples, Split
from cltheory_core.streams import stream

_CHUNK = 64
_UNSEEN: dict[Split, Split] = {"validation": "unseen_validation", "test": "unseen_test"}


def auroc(typical: Tensor, outliers: Tensor) -> float:
    """The chance that an outlier scores above a typical sample. A tie counts half."""
    wins = scipy.stats.mannwhitneyu(outliers.cpu(), typical.cpu(), method="asymptotic").statistic
    return float(wins) / (len(typical) * len(outliers))


class AgainstOutliers(ReadsSecondDataset):
    naming_option = "outliers"

    outliers: str = Field("", pattern=DATASET_NAME)
    """A second data set, whose held-out samples are the outliers. Left out: the trial's
    `unseen_classes`, if it has any. An upload is stored as NAME@HASH, which fixes its content."""

    def lacks(self, config: TrialConfig) -> str | None:
        shape = config.dataset.info.shape
        if (second := self.second(config)) and second.info.shape != shape:
            return f"outliers of shape {shape}, and those of {second.label} are {second.info.shape}"
        return super().lacks(config)

    def outlier_chunks(self, subject: Subject) -> Iterator[Samples] | None:
        """Clean samples, or None if the trial has no outliers."""
        if second := self.second(subject.config):
            generator = stream(subject.config.seed, "outliers", subject.device)
            source = subject.once(("outliers", self.outliers), lambda: second.open(subject.device))
            return source.chunks(subject.scored, self.samples, _CHUNK, generator)
        if subject.config.training.unseen_classes:
            return subject.chunks(_UNSEEN.get(subject.scored, "unseen"), self.samples, views=0)
        return None
