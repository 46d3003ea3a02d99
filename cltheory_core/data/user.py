"""A user's own data, under the name that they gave it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import torch
from pydantic import PrivateAttr

from cltheory_core.data.arrays import NAMES, SECOND_SIDE, Array, Arrays, ClassSizes
from cltheory_core.data.base import DataInfo, Dataset, Source
from cltheory_core.data.folder import RECORDED, ImageFolder
from cltheory_core.data.sources import ArraySource
from cltheory_core.data.stored import FiniteDataset
from cltheory_core.problems import CATALOG, refusal, suggest
from cltheory_core.registry import built_in_part, parts

Content: TypeAlias = Arrays | ImageFolder


def restored(saved: Mapping[str, Array]) -> Content | None:
    """From the arrays that `save` wrote, as they are. None if they are any others."""
    if tuple(saved) == RECORDED:
        return ImageFolder((), **saved, class_names=(), notes=())
    if tuple(saved) in (NAMES[:2], NAMES, NAMES[:2] + SECOND_SIDE, NAMES + SECOND_SIDE):
        return Arrays.from_named(saved)
    return None


@dataclass(frozen=True)
class LazyArrays:
    """Content that can be validated against without being read."""

    info: DataInfo
    load: Callable[[], Content]
    class_sizes: ClassSizes | None


class UserDataset(FiniteDataset):
    """Your own arrays, table or images, labelled or not. Upload them, then use their name."""

    name = "uploaded"
    _label: str = PrivateAttr()
    _content: Content | LazyArrays = PrivateAttr()

    def holding(self, label: str, content: Content | LazyArrays) -> Self:
        self._label, self._content = label, content
        return self

    @property
    def label(self) -> str:
        return self._label

    @property
    def uses_upload(self) -> bool:
        return True

    @property
    def whole(self) -> DataInfo:
        return self._content.info

    @property
    def class_sizes(self) -> ClassSizes | None:
        return self._content.class_sizes

    def open(self, device: torch.device) -> Source:
        content = self._content.load() if isinstance(self._content, LazyArrays) else self._content
        if isinstance(content, ImageFolder):
            from cltheory_core.data.images.streaming import FolderSource

            return self._as_chosen(FolderSource(content, self._withholding, device))
        identities = content.held_out_identities
        return self._as_chosen(ArraySource(content, self._withholding, device, identities))


def dataset_named(name: str, uploads: Mapping[str, Content | LazyArrays], field: str) -> Dataset:
    """At its default options. An upload comes before a built-in one. Raises `InvalidInput`."""
    if name in uploads:
        return UserDataset().holding(name, uploads[name])
    known: Mapping[str, type[Dataset]] = parts(Dataset)
    if name not in known:
        raise refusal(field, f"{name!r} is unknown", suggest(name, [*known, *uploads], CATALOG))
    return known[name]()


def content_name(parameters: Mapping[str, Any]) -> str:
    """The name of the data whose digest is a trial's `data_hash`, from its canonical parameters."""
    name: str = parameters["dataset"]
    part = built_in_part("dataset", name, parameters)
    return parameters.get(f"dataset.{part.made_from}", name) if part and part.made_from else name
