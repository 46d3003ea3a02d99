"""What a node decides for itself, through its environment."""

import os
from pathlib import Path

from cltheory_workers.storage import Storage, StorageError, open_storage

STORAGE, CACHE, VERDICT = "CLTHEORY_NODE_STORAGE", "CLTHEORY_NODE_CACHE", "CLTHEORY_NODE_VERDICT"
BUSY = "CLTHEORY_NODE_BUSY"
"""A file on which each worker that takes packs holds a shared lock, until its process ends."""


def local_storage(uri: str) -> Storage:
    """The service's storage, which this node may have mounted elsewhere."""
    return open_storage(os.environ.get(STORAGE) or uri)


def storage_fault(uri: str) -> str | None:
    try:
        local_storage(uri).check()
    except StorageError as error:
        return str(error)
    return None


def mark_busy() -> None:
    if file := os.environ.get(BUSY):
        import fcntl  # The client also imports this module, and Windows has no fcntl.

        fcntl.flock(os.open(file, os.O_RDWR | os.O_CREAT), fcntl.LOCK_SH)


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cltheory")
    return Path(os.environ.get(CACHE) or usual)
