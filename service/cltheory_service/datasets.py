"""Users' own data sets: checked once on upload, and stored by their content."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from pathlib import Path

from cltheory_core.data.base import DataInfo, Dataset
from cltheory_core.data.npz import load_npz
from cltheory_core.data.user import LazyArrays
from cltheory_core.naming import PART_PARAMETERS
from cltheory_core.problems import InvalidInput, Problem
from cltheory_core.registry import parts
from cltheory_service.errors import NotFound
from cltheory_service.ownership import check_may_change
from cltheory_service.store import uploads
from cltheory_service.store.database import Database
from cltheory_service.store.records import LOCAL, Caller, Trial, Upload
from cltheory_service.store.tables import now
from cltheory_workers.storage import Storage, dataset_key
from cltheory_workers.uploads import load_upload


class Datasets:
    def __init__(self, db: Database, storage: Storage, cache: Path, max_bytes: int) -> None:
        self._db, self._storage, self.max_bytes = db, storage, max_bytes
        self._load = functools.partial(load_upload, storage, cache=cache)

    def check_name(self, name: str, caller: Caller) -> str:
        """Gives its owner, who is the first to use it."""
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
            fix = "use up to 64 letters, digits, _ and -, starting with a letter"
            raise InvalidInput(Problem("name", f"{name!r} is not allowed", fix))
        if name.lower() in (*parts(Dataset), *PART_PARAMETERS):
            raise InvalidInput(Problem("name", f"{name!r} is built in", "choose another name"))
        taken = uploads.by_name(self._db).get(name)
        owner = taken.owner if taken else caller.user
        check_may_change(caller, f"the data set {name}", owner)
        return owner

    def add(self, name: str, file: Path, caller: Caller = LOCAL) -> tuple[Upload, bool]:
        """Store a file under a name, and say whether the name is new.

        Sweeps that were submitted before keep the content that the name had then.
        """
        owner = self.check_name(name, caller)
        arrays = load_npz(file, max_bytes=self.max_bytes)
        info = arrays.info
        upload = Upload.model_validate(
            vars(info)
            | {"name": name, "owner": owner, "data_hash": info.digest, "uploaded_at": now()}
        )
        with self._storage.create(dataset_key(upload.data_hash)) as stored:
            arrays.save(stored)
        return upload, uploads.put(self._db, upload)

    def listed(self) -> list[Upload]:
        return list(uploads.by_name(self._db).values())

    def by_hash(self, data_hash: str) -> LazyArrays:
        """The content that a trial used, whatever its name holds now."""
        try:
            return LazyArrays(self._load(data_hash).info, functools.partial(self._load, data_hash))
        except OSError:
            key = dataset_key(data_hash)
            raise NotFound(f"{key} is missing from the storage, or damaged") from None

    def as_used_by(self, trials: Iterable[Trial]) -> dict[str, LazyArrays]:
        """As `for_specs`, but each name that these trials use has the content that they got."""
        known = self.for_specs()
        used = {t.parameters["dataset"]: t.data_hash for t in trials if t.uses_upload}
        moved = {name: digest for name, digest in used.items() if known[name].info.digest != digest}
        return known | {name: self.by_hash(digest) for name, digest in moved.items()}

    def for_specs(self) -> dict[str, LazyArrays]:
        return {
            u.name: LazyArrays(
                DataInfo(u.shape, u.classes, u.train_size, u.held_out_size, u.data_hash),
                functools.partial(self._load, u.data_hash),
            )
            for u in self.listed()
        }
