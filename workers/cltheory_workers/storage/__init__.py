"""What the service and its workers share: artefacts, checkpoints and uploads."""

import functools
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from cltheory_workers.storage.base import Storage, StorageError, checkpoint_folder, dataset_key
from cltheory_workers.storage.folder import Folder

__all__ = ["Folder", "Storage", "StorageError", "checkpoint_folder", "dataset_key", "open_storage"]


@functools.lru_cache(maxsize=8)
def open_storage(uri: str) -> Storage:
    """A folder's absolute path, `file://PATH` or `s3://BUCKET/PREFIX`. Raises `ValueError`."""
    scheme = found[1].lower() if (found := re.match(r"(\w+)://", uri)) else None
    if scheme == "s3":
        from cltheory_workers.storage.s3 import Bucket  # boto3 is slow to import.

        return Bucket(uri)
    if scheme not in (None, "file"):
        raise ValueError(f"{scheme}:// is not supported; use a folder, or s3://BUCKET/PREFIX")
    path = Path(unquote(urlsplit(uri).path) if scheme else uri).expanduser()
    if not path.is_absolute() or (scheme and urlsplit(uri).netloc not in ("", "localhost")):
        raise ValueError("give the folder's whole path, as in /mnt/lab or file:///mnt/lab")
    return Folder(path)
