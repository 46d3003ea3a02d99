"""Data sets with a fixed content."""

from abc import abstractmethod
from dataclasses import replace
from typing import Self

import torch
from pydantic import PrivateAttr

from cltheory_core.data.arrays import Arrays, ClassSizes
from cltheory_core.data.base import DataInfo, Dataset, Source
from cltheory_core.data.greyscale import GreySource
from cltheory_core.data.sources import ArraySource
from cltheory_core.data.unseen_classes import Withholding, withhold
from cltheory_core.problems import refusal


class FiniteDataset(Dataset):
    """Finitely many samples, of which some classes may be withheld."""

    standardise: bool = True
    """Standardise the encoder's inputs to mean 0 and variance 1, per feature or per image
    channel."""

    _withholding: Withholding | None = PrivateAttr(None)
    _grey: bool = PrivateAttr(False)

    @property
    @abstractmethod
    def whole(self) -> DataInfo:
        """With no class withheld."""

    @property
    @abstractmethod
    def class_sizes(self) -> ClassSizes | None: ...

    @property
    def info(self) -> DataInfo:
        info = self._withholding.info(self.whole) if self._withholding else self.whole
        return replace(info, shape=(1, *info.shape[1:])) if self._grey else info

    @property
    def standardises_inputs(self) -> bool:
        return self.standardise

    def withholding(self, classes: str) -> Self:
        if not (self.whole.classes and (sizes := self.class_sizes)):
            return super().withholding(classes)
        if self.whole.unlabelled:
            cause = f"{self.label} has unlabelled samples, which may be of those classes"
            raise refusal("unseen_classes", cause, "remove it, or upload the labelled ones alone")
        rest = self.model_copy()
        rest._withholding = rule = withhold(classes, sizes, self.label)
        if rest.info != rule.info(self.whole):
            raise TypeError(f"{type(self).__name__} must override `whole`, and not `info`")
        return rest

    def in_grey(self) -> Self:
        if not self.info.is_image or self.info.shape[0] not in (1, 3):
            return super().in_grey()
        grey = self.model_copy()
        grey._grey = self.whole.shape[0] == 3
        return grey

    def _as_chosen(self, source: Source) -> Source:
        return GreySource(source) if self._grey else source


class StoredDataset(FiniteDataset):
    """A finite data set that fits in memory.

    Subclass this to ship a data set in a plug-in, and define `arrays`. To train on a file of your
    own, `load_dataset` alone is enough. The option `standardise` is inherited. docs/extending.md
    has the rules for every part.

    Example:
        >>> import functools, tempfile, numpy as np
        >>> from cltheory import StoredDataset, load_dataset
        >>> @functools.cache
        ... def read_cube():
        ...     with tempfile.TemporaryDirectory() as folder:
        ...         np.save(f"{folder}/x.npy", np.random.default_rng(0).random((1000, 3)))
        ...         return load_dataset(f"{folder}/x.npy")
        >>> class Cube(StoredDataset):
        ...     def arrays(self):
        ...         return read_cube()
        >>> Cube().info.shape
        (3,)
    """

    @abstractmethod
    def arrays(self) -> Arrays:
        """Return the data, in the form that `load_dataset` reads from a file.

        cltheory calls this often, so cache the result.
        """

    @property
    def whole(self) -> DataInfo:
        return self.arrays().info

    @property
    def class_sizes(self) -> ClassSizes | None:
        return self.arrays().class_sizes

    def open(self, device: torch.device) -> Source:
        return self._as_chosen(ArraySource(self.arrays(), self._withholding, device))
