"""Storage in a folder, on a local disk or on one that the nodes share."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from cltheory_workers.storage.base import Storage, StorageError


class Folder(Storage):
    folder: Path

    def __init__(self, folder: Path) -> None:
        self.folder, self.uri = folder, str(folder)

    def path(self, key: str) -> Path:
        return self.folder / key

    @contextlib.contextmanager
    def create(self, key: str) -> Iterator[BinaryIO]:
        target = self.path(key)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def content(self, key: str) -> bytes:
        return self.path(key).read_bytes()

    @contextlib.contextmanager
    def as_file(self, key: str) -> Iterator[Path]:
        if not (path := self.path(key)).is_file():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
        yield path

    def names(self, folder: str) -> list[str]:
        try:
            return [path.name for path in self.path(folder).iterdir()]
        except FileNotFoundError:
            return []

    def remove(self, key: str) -> None:
        if (path := self.path(key)).is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)

    def ping(self) -> None:
        """The folder is never made here: that would hide a disk that is not mounted."""
        if not os.path.isdir(self.folder):  # noqa: PTH112  Unlike pathlib's, it never raises.
            raise StorageError(f"there is no folder {self.folder}; make it, or mount it")
