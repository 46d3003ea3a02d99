"""Storage in a folder, on a local disk or on one that the nodes share."""

import contextlib
import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from cltheory_workers.storage.base import MARK, Storage, StorageError


class Folder(Storage):
    """Without its mark it refuses to be written to, and calls no file lost."""

    folder: Path

    def __init__(self, folder: Path) -> None:
        self.folder, self.uri = folder, str(folder)

    def path(self, key: str) -> Path:
        return self.folder / key

    @contextlib.contextmanager
    def create(self, key: str) -> Iterator[BinaryIO]:
        self.ping()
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
        with self.as_file(key) as path:
            return path.read_bytes()

    @contextlib.contextmanager
    def as_file(self, key: str) -> Iterator[Path]:
        if not (path := self.path(key)).is_file():
            self.ping()
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
        yield path

    def names(self, folder: str) -> list[str]:
        try:
            return [path.name for path in self.path(folder).iterdir()]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def remove(self, key: str) -> None:
        """Not through a link below the top folders: a worker could point one at any folder."""
        if any(self.path(str(inner)).is_symlink() for inner in Path(key).parents[:-2]):
            return
        if (path := self.path(key)).is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)

    def ping(self) -> None:
        if not os.path.isfile(self.path(MARK)):  # noqa: PTH113  Unlike pathlib's, it never raises.
            raise StorageError(f"{self.folder} is not the service's storage, or is not mounted")

    def mark(self) -> None:
        """The folder is never made here: that would hide a disk that is not mounted."""
        try:
            if not self.path(MARK).exists():
                self.path(MARK).touch()
        except FileNotFoundError:
            raise StorageError(f"there is no folder {self.folder}; make it, or mount it") from None
        except OSError as error:
            raise StorageError(f"cannot write to {self.folder} ({error.strerror})") from error
