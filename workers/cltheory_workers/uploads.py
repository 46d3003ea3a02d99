"""Reading an uploaded data set. A machine fetches each once, and checks it at every load."""

from __future__ import annotations

import contextlib
import shutil
from pathlib import Path

import filelock

from cltheory_core.data.arrays import Arrays
from cltheory_core.data.npz import load_npz
from cltheory_core.problems import InvalidInput
from cltheory_workers.storage import Folder, Storage, dataset_key


def load_upload(storage: Storage, digest: str, cache: Path) -> Arrays:
    """Raises `OSError` if the storage has lost it, or holds something else under its name."""
    key, copies = dataset_key(digest), Folder(cache)
    cache.mkdir(parents=True, exist_ok=True)
    if (
        storage.folder
        and storage.folder.is_dir()
        and storage.folder.stat().st_dev == cache.stat().st_dev
    ):
        return _load(storage, digest)  # A copy would be no nearer.
    copies.mark()
    with filelock.FileLock(cache / f"{digest}.lock"):
        with contextlib.suppress(OSError):
            return _load(copies, digest)
        with storage.as_file(key) as path, path.open("rb") as source, copies.create(key) as copy:
            shutil.copyfileobj(source, copy)
        return _load(copies, digest)


def _load(storage: Storage, digest: str) -> Arrays:
    key = dataset_key(digest)
    with storage.as_file(key) as path, contextlib.suppress(InvalidInput):
        if (arrays := load_npz(path)).info.digest == digest:
            return arrays
    raise OSError(f"{key} has changed since it was uploaded")
