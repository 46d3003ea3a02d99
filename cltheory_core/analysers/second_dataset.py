"""Analysers that read a data set other than the trial's own."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, TypeAlias

import scipy
from pydantic import Field, PrivateAttr
from torch import Tensor

from cltheory_core.analysers.base import Analyser, Analysis
from cltheory_core.analysers.subject import TrialSubject
from cltheory_core.augmentations.contexts import finite_context
from cltheory_core.config import TrialConfig
from cltheory_core.data.base import Dataset
from cltheory_core.data.user import Content, LazyArrays, dataset_named

ByDigest: TypeAlias = Callable[[str], Content | LazyArrays]
DATASET_NAME = r"^([\w-]+(@[0-9a-f]{64})?)?$"


class ReadsSecondDataset(Analyser):
    naming_option: ClassVar[str]
    """The option that names it. An upload is stored as NAME@HASH, which fixes its content."""
    _upload: Dataset | None = PrivateAttr(None)

    def second(self, config: TrialConfig) -> Dataset | None:
        """In the shape of the trial's own samples, as far as it can be."""
        if not (name := getattr(self, self.naming_option)):
            return None
        found = self._upload or dataset_named(name, {}, self._field)
        return found.shaped_like(config.dataset.info.shape)

    def bound(
        self, by_name: Mapping[str, Content | LazyArrays], by_digest: ByDigest | None
    ) -> Analyser:
        name, _, digest = getattr(self, self.naming_option).partition("@")
        if digest and not (name in by_name and by_name[name].info.digest == digest):
            by_name = {name: by_digest(digest)} if by_digest else {}
            name = name if by_digest else f"{name}@{digest}"
        if not name or not (found := dataset_named(name, by_name, self._field)).uses_upload:
            return self
        pinned = self.model_copy(update={self.naming_option: f"{name}@{found.info.digest}"})
        pinned._upload = found
        return pinned

    @property
    def _field(self) -> str:
        return f"analysers.{self.name}.{self.naming_option}"


class Transferable(ReadsSecondDataset):
    """One that can measure the network on other data than it was trained on."""

    naming_option = "dataset"

    dataset: str = Field("", pattern=DATASET_NAME)
    """Another data set to measure on, built in or uploaded. It is converted to greyscale if the
    trial's own data is grey. An upload is stored as NAME@HASH, which fixes its content."""
    fits_on_training_data: ClassVar[bool] = True
    """Whether a held-out view that is itself a training sample would flatter it."""

    def lacks(self, config: TrialConfig) -> str | None:
        augmented = getattr(self, "inputs", None) == "augmented"
        if (
            augmented
            and self.fits_on_training_data
            and (context := finite_context(config.augmentations))
        ):
            return f"clean inputs, because {context.name}'s views are training samples"
        if (second := self.second(config)) is None:
            return self.lacks_in(config)
        data, shape = second.info, config.dataset.info.shape
        if data.shape != shape:
            return f"samples of shape {shape}, and those of {second.label} are {data.shape}"
        if augmented:
            for stage in config.augmentations:
                if stage.needs(data) or stage.conflicts(data):
                    return f"clean inputs, because {stage.name} cannot augment {second.label}"
        return self.lacks_in(dataclasses.replace(config, dataset=second))

    def lacks_in(self, config: TrialConfig) -> str | None:
        """`lacks`, given the data that it measures on."""
        return super().lacks(config)

    def report(self, subject: TrialSubject, step: int) -> Analysis:
        second = self.second(subject.config)
        return super().report(subject.of(second) if second else subject, step)


def with_uploads(
    analysers: Sequence[Analyser],
    by_name: Mapping[str, Content | LazyArrays],
    by_digest: ByDigest | None = None,
) -> list[Analyser]:
    """The same analysers, each holding the upload that it names, and naming its content.

    Raises `InvalidInput`.
    """
    return [
        a.bound(by_name, by_digest) if isinstance(a, ReadsSecondDataset) else a for a in analysers
    ]


def warnings_of_second_data(analysers: Sequence[Analyser], config: TrialConfig) -> list[str]:
    """What is known to be wrong with the other data sets that they fit and score on."""
    seconds = (a.second(config) for a in analysers if isinstance(a, Transferable))
    return list(dict.fromkeys(w for data in seconds if data for w in data.info.warnings))


def auroc(typical: Tensor, outliers: Tensor) -> float:
    """The probability that an outlier scores above a typical sample. A tie counts half."""
    wins = scipy.stats.mannwhitneyu(outliers.cpu(), typical.cpu(), method="asymptotic").statistic
    return float(wins) / (len(typical) * len(outliers))
