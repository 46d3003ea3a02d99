"""Well-known image data sets, which torchvision downloads once for each machine."""

import contextlib
import functools
import hashlib
import os
import platform
import socket
from abc import abstractmethod
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path
from typing import ClassVar

import filelock

from cltheory_core.data.arrays import Arrays, ClassSizes
from cltheory_core.data.base import DataInfo
from cltheory_core.data.stored import StoredDataset

_SECONDS_OF_SILENCE = 60


def download_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cltheory", "downloads")


class PublicDataset(StoredDataset):
    """All that planning needs is declared, so that only a worker fetches or reads anything."""

    shape: ClassVar[tuple[int, int, int]]
    sizes: ClassVar[ClassSizes]
    archives: ClassVar[dict[str, str]]
    """The MD5 of each published file, by its name. They are the content's identity."""

    @classmethod
    @abstractmethod
    def urls(cls) -> list[str]:
        """Of the archives."""

    @classmethod
    @abstractmethod
    def read(cls, folder: Path, *, download: bool) -> Arrays:
        """Raises `RuntimeError` or `OSError` unless every file that it reads has its checksum."""

    @property
    def whole(self) -> DataInfo:
        return _info(type(self))

    @property
    def class_sizes(self) -> ClassSizes:
        return self.sizes

    def arrays(self) -> Arrays:
        return _fetch(type(self), download_folder())


@functools.cache
def _info(dataset: type[PublicDataset]) -> DataInfo:
    digest = hashlib.sha256(" ".join([dataset.name, *dataset.archives.values()]).encode())
    train, held_out = dataset.sizes
    return DataInfo(dataset.shape, len(train), sum(train), sum(held_out), digest.hexdigest())


@functools.lru_cache(maxsize=1)
def _fetch(dataset: type[PublicDataset], folder: Path) -> Arrays:
    with contextlib.suppress(RuntimeError, OSError):  # No lock, so the folder may be read-only.
        return _as_declared(dataset, dataset.read(folder, download=False))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / f"{dataset.name}.lock"), _impatient_sockets():
            arrays = dataset.read(folder, download=True)
    except (RuntimeError, OSError, HTTPException) as error:
        raise OSError(
            f"{dataset.name} is not on {platform.node()}, and could not be downloaded "
            f"({' '.join(str(error).split())}); fetch {' and '.join(dataset.urls())} elsewhere, "
            f"put {'them' if len(dataset.archives) > 1 else 'it'} into {folder}, and retry"
        ) from error
    return _as_declared(dataset, arrays)


def _as_declared(dataset: type[PublicDataset], arrays: Arrays) -> Arrays:
    *sides, channels = arrays.x_train.shape[1:]
    if ((channels, *sides), arrays.class_sizes) != (dataset.shape, dataset.sizes):
        raise ValueError(f"this torchvision reads {dataset.name} otherwise than trials expect")
    return arrays


@contextlib.contextmanager
def _impatient_sockets() -> Iterator[None]:
    """torchvision sets no time limit, and a stalled download would hold the lock for ever."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_SECONDS_OF_SILENCE)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)
