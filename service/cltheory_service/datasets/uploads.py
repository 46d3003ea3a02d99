"""Users' own data sets: checked once on upload, and stored by their content."""

import dataclasses
import functools
import re
from collections.abc import Iterable
from pathlib import Path

from cltheory_core.data.arrays import ClassSizes
from cltheory_core.data.base import DataInfo, Dataset
from cltheory_core.data.readers.load import load_file
from cltheory_core.data.readers.options import NO_OPTIONS, ReadingOptions
from cltheory_core.data.user import Content, LazyArrays, content_name
from cltheory_core.parameter_names import PART_PARAMETERS
from cltheory_core.problems import refusal
from cltheory_core.registry import parts
from cltheory_service.errors import NotFound
from cltheory_service.ownership import check_may_change
from cltheory_service.records import LOCAL, Caller, Trial, Upload
from cltheory_service.store import uploads
from cltheory_service.store.database import Database
from cltheory_service.store.tables import now
from cltheory_workers.storage import Storage, dataset_key
from cltheory_workers.uploads import load_upload, save_upload


class Datasets:
    def __init__(self, db: Database, storage: Storage, cache: Path, max_bytes: int) -> None:
        self._db, self._storage, self.max_bytes = db, storage, max_bytes
        self._load = functools.partial(load_upload, storage, cache=cache)

    def check_name(self, name: str, caller: Caller) -> str:
        """Gives its owner, who is the first to use it."""
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
            fix = "use up to 64 letters, digits, _ and -, starting with a letter"
            raise refusal("name", f"{name!r} is not allowed", fix)
        if (word := name.lower()) in (*PART_PARAMETERS, *parts(Dataset)):
            kind = "parameter" if word in PART_PARAMETERS else "data set"
            cause = f"{name!r} is taken by the built-in {kind} {word}"
            raise refusal("name", cause, f"choose another, such as my_{word}")
        taken = uploads.by_name(self._db).get(name)
        owner = taken.owner if taken else caller.user
        check_may_change(caller, f"the data set {name}", owner)
        return owner

    def add(
        self, name: str, file: Path, caller: Caller = LOCAL, options: ReadingOptions = NO_OPTIONS
    ) -> tuple[Upload, bool]:
        """Read and check a file, and `store` it."""
        self.check_name(name, caller)
        return self.store(name, load_file(file, options, self.max_bytes), caller)

    def store(self, name: str, content: Content, caller: Caller = LOCAL) -> tuple[Upload, bool]:
        """Point a name at this content, and say whether the name is new.

        Sweeps that were submitted before keep the content that the name had then.
        """
        known = {"name": name, "owner": self.check_name(name, caller), "uploaded_at": now()}
        found = {"data_hash": content.info.digest, "class_sizes": list(content.class_sizes or ())}
        said = {"class_names": content.class_names, "notes": content.notes}
        upload = Upload.model_validate(vars(content.info) | known | found | said)
        save_upload(self._storage, content)
        return upload, uploads.put(self._db, upload)

    def listed(self) -> list[Upload]:
        return list(uploads.by_name(self._db).values())

    def by_hash(self, data_hash: str) -> LazyArrays:
        """The content that a trial used, whatever its name holds now."""
        try:
            content = self._load(data_hash)
        except OSError:
            key = dataset_key(data_hash)
            raise NotFound(f"{key} is missing from the storage, or damaged") from None
        load = functools.partial(self._load, data_hash)
        return LazyArrays(content.info, load, content.class_sizes)

    def as_used_by(self, trials: Iterable[Trial]) -> dict[str, LazyArrays]:
        """As `for_specs`, but each name that these trials use has the content that they got."""
        sources = {(content_name(t.parameters), t.uses_upload): t.data_hash for t in trials}
        known = {n: data for n, data in self.for_specs().items() if (n, False) not in sources}
        used = {name: digest for (name, uploaded), digest in sources.items() if uploaded}
        moved = {name: digest for name, digest in used.items() if known[name].info.digest != digest}
        return known | {name: self.by_hash(digest) for name, digest in moved.items()}

    def for_specs(self) -> dict[str, LazyArrays]:
        return {upload.name: self._unread(upload) for upload in self.listed()}

    def _unread(self, upload: Upload) -> LazyArrays:
        shared = upload.model_dump(include={field.name for field in dataclasses.fields(DataInfo)})
        info = DataInfo(**shared, digest=upload.data_hash)
        sizes = ClassSizes(*upload.class_sizes) if upload.class_sizes else None
        return LazyArrays(info, functools.partial(self._load, upload.data_hash), sizes)
