"""The folder that the service and its workers share: artefacts and uploaded data."""

from __future__ import annotations

import contextlib
import hashlib
import os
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
        with self.create(key) as file:
            file.write(content)
        digest = hashlib.sha256(content).hexdigest()
        return Artifact(name=name, key=key, size=len(content), sha256=digest)


def dataset_key(digest: str) -> str:
    """Uploaded data is stored by its content, so it never changes under a trial."""
    return f"datasets/{digest}.npz"
