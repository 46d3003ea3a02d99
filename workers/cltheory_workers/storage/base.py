"""What every kind of storage provides, and where things are kept in it."""

import contextlib
import hashlib
import shutil
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from cltheory_workers.messages import Artifact


class StorageError(Exception):
    """The storage itself is out of order. A file that is lost or damaged is an `OSError`."""


class Storage(ABC):
    """Files by relative key, so that they can move together, even to another kind of storage."""

    uri: str
    """It holds no credentials."""
    folder: Path | None = None
    """Where it is mounted on this machine, if it is a folder."""

    @abstractmethod
    def create(self, key: str) -> AbstractContextManager[BinaryIO]:
        """A file that appears under `key` whole, or not at all."""

    @abstractmethod
    def content(self, key: str) -> bytes:
        """Raises `FileNotFoundError`."""

    @abstractmethod
    def as_file(self, key: str) -> AbstractContextManager[Path]:
        """A local file of the same name, only to be read. Raises `FileNotFoundError`."""

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """Of its files and folders. A folder that is not there has none."""

    @abstractmethod
    def remove(self, key: str) -> None:
        """A file or a whole folder, if it is there."""

    @abstractmethod
    def ping(self) -> None:
        """Raises `StorageError`, and soon, if it is out of reach."""

    @abstractmethod
    def mark(self) -> None:
        """Make it the service's storage. Raises `StorageError`."""

    def save(self, key: str, content: bytes) -> str:
        """Gives its SHA-256."""
        with self.create(key) as file:
            file.write(content)
        return hashlib.sha256(content).hexdigest()

    def save_artifact(self, trial_id: str, attempt: int, name: str, content: bytes) -> Artifact:
        key = artifact_key(trial_id, attempt, name)
        return Artifact(name=name, key=key, size=len(content), sha256=self.save(key, content))

    def read(self, key: str, sha256: str) -> bytes:
        """Raises `OSError` if it is lost, or is not what was saved."""
        content = self.content(key)
        if hashlib.sha256(content).hexdigest() != sha256:
            raise OSError(f"{key} has changed since the trial stored it")
        return content

    @contextlib.contextmanager
    def checked_copy(self, artifact: Artifact) -> Iterator[Path]:
        """A local file to hand on. Raises `FileNotFoundError` unless it is what the trial stored.

        A worker chooses the key and can plant links, so either could lead to any file of ours.
        """
        with tempfile.TemporaryDirectory() as scratch, self.as_file(artifact.key) as source:
            copy = shutil.copyfile(source, Path(scratch, source.name))
            with copy.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != artifact.sha256:
                    raise FileNotFoundError(f"{artifact.key} has changed since it was stored")
            yield copy

    def check(self) -> None:
        """Raises `StorageError` unless a file can be written, listed, read and removed."""
        self.ping()
        key = f"{PROBES}/{(name := uuid.uuid4().hex)}"
        try:
            self.read(key, self.save(key, name.encode()))
            listed = name in self.names(PROBES)
            self.remove(key)
        except OSError as error:
            raise StorageError(f"cannot write to {self.uri} ({error.strerror or error})") from error
        if not listed:
            raise StorageError(f"{self.uri} does not list a file that was just written")


MARK = "cltheory-storage"
"""An empty file that tells the storage from a mount point whose disk is missing."""
PROBES = "probes"
"""The folder of the passing files with which the storage is checked."""


def artifact_key(trial_id: str, attempt: int, name: str) -> str:
    return f"trials/{trial_id}/{attempt}/{name}"


def checkpoint_folder(sweep_id: str, trial_id: str = "") -> str:
    return f"checkpoints/{sweep_id}/{trial_id}"


def dataset_key(digest: str) -> str:
    """Uploaded data is stored by its content, so it never changes under a trial."""
    return f"datasets/{digest}.npz"


def places_key(digest: str) -> str:
    """Where a registered folder is. It may move, so this is no part of its content."""
    return f"datasets/{digest}.places.json"
