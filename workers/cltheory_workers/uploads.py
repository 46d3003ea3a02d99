"""Users' data sets in the storage. A machine fetches each once, and checks it at every load."""

import contextlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import filelock

from cltheory_core.data.folder import ImageFolder
from cltheory_core.data.readers.npz import read_arrays, readable
from cltheory_core.data.user import Content, restored
from cltheory_core.problems import InvalidInput
from cltheory_workers.storage import Folder, Storage, dataset_key
from cltheory_workers.storage.base import places_key


def save_upload(storage: Storage, content: Content) -> None:
    """Of a folder, only the record of its files is stored, and where it is."""
    digest = str(content.info.digest)
    if isinstance(content, ImageFolder):
        known = []
        with contextlib.suppress(OSError):
            known = _places(storage, digest)
        places = dict.fromkeys(map(str, [*content.places, *known]))
        storage.save(places_key(digest), json.dumps(list(places)).encode())
    with storage.create(dataset_key(digest)) as stored:
        content.save(stored)


def remove_upload(storage: Storage, digest: str, cache: Path) -> None:
    """From the storage, and from this machine's cache."""
    for place in (storage, Folder(cache)):
        place.remove(dataset_key(digest))
    storage.remove(places_key(digest))


def remove_partial_uploads(storage: Storage, cache: Path) -> None:
    """Only while nothing is being uploaded or fetched."""
    for place, folder in ((storage, "datasets"), (Folder(cache), "datasets"), (Folder(cache), ".")):
        for name in place.names(folder):
            if name.endswith(".partial"):
                place.remove(f"{folder}/{name}")


def load_upload(storage: Storage, digest: str, cache: Path) -> Content:
    """Raises `OSError` if the storage has lost it, or holds something else under its name."""
    content = _fetch(storage, digest, cache)
    if isinstance(content, ImageFolder):
        return replace(content, places=tuple(_places(storage, digest)))
    return content


def _fetch(storage: Storage, digest: str, cache: Path) -> Content:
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


def _load(storage: Storage, digest: str) -> Content:
    key = dataset_key(digest)
    with storage.as_file(key) as path, contextlib.suppress(InvalidInput):
        saved = {name: readable(array) for name, array in read_arrays(path).items()}
        if (content := restored(saved)) and content.info.digest == digest:
            return content
    raise OSError(f"{key} has changed since it was uploaded")


def _places(storage: Storage, digest: str) -> list[Path]:
    try:
        return [Path(place) for place in json.loads(storage.content(places_key(digest)))]
    except ValueError:
        raise OSError(f"{places_key(digest)} is damaged; register the folder again") from None
