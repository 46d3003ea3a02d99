"""The folder that the service and its workers share: artefacts, checkpoints and uploads."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from cltheory_workers.messages import Artifact


class Storage:
    """Files by relative key, so that the folder can move."""

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)

    def path(self, key: str) -> Path:
        return self.root / key

    @contextlib.contextmanager
    def create(self, key: str) -> Iterator[BinaryIO]:
        """A file that appears under `key` whole, or not at all."""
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

    def save_artifact(self, trial_id: str, attempt: int, name: str, content: bytes) -> Artifact:
        key = f"trials/{trial_id}/{attempt}/{name}"
        return Artifact(name=name, key=key, size=len(content), sha256=self.save(key, content))

    def save(self, key: str, content: bytes) -> str:
        """Gives its SHA-256."""
        with self.create(key) as file:
            file.write(content)
        return hashlib.sha256(content).hexdigest()

    def read(self, key: str, sha256: str) -> bytes:
        """Raises `OSError` if it is lost, or is not what was saved."""
        content = self.path(key).read_bytes()
        if hashlib.sha256(content).hexdigest() != sha256:
            raise OSError(f"{key} has changed since the trial stored it")
        return content

    def names(self, folder: str) -> list[str]:
        try:
            return [path.name for path in self.path(folder).iterdir()]
        except FileNotFoundError:
            return []

    def remove(self, key: str) -> None:
        """A file or a whole folder, if it is there."""
        if (path := self.path(key)).is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def checkpoint_folder(sweep_id: str, trial_id: str = "") -> str:
    return f"checkpoints/{sweep_id}/{trial_id}"


def dataset_key(digest: str) -> str:
    """Uploaded data is stored by its content, so it never changes under a trial."""
    return f"datasets/{digest}.npz"
