"""A user's own data, under the name that they gave it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from pydantic import PrivateAttr

from cltheory_core.data.arrays import Arrays
from cltheory_core.data.base import DataInfo
from cltheory_core.data.stored import StoredDataset


@dataclass(frozen=True)
class LazyArrays:
    """Arrays that can be validated against without being read."""

    info: DataInfo
    load: Callable[[], Arrays]


class UserDataset(StoredDataset):
    """Your own vectors or images, labelled or not. Upload an .npz, then use its name."""

    name = "uploaded"
    _label: str = PrivateAttr()
    _content: Arrays | LazyArrays = PrivateAttr()

    def holding(self, label: str, content: Arrays | LazyArrays) -> Self:
        self._label, self._content = label, content
        return self

    @property
    def label(self) -> str:
        return self._label

    @property
    def info(self) -> DataInfo:
        return self._content.info

    def arrays(self) -> Arrays:
        return self._content if isinstance(self._content, Arrays) else self._content.load()
