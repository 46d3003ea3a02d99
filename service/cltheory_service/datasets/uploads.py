"""Users' own data sets: checked once on upload, and stored by their content."""

import contextlib
import dataclasses
import functools
import re
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from cltheory_core.data.arrays import ClassSizes
from cltheory_core.data.base import DataInfo, Dataset
from cltheory_core.data.readers.load import load_file
from cltheory_core.data.readers.options import NO_OPTIONS, ReadingOptions
from cltheory_core.data.user import Content, LazyArrays, content_name
from cltheory_core.parameter_names import PART_PARAMETERS
from cltheory_core.problems import refusal, suggest
from cltheory_core.registry import parts
from cltheory_service.errors import NotFound, ServiceError
from cltheory_service.ownership import check_may_change
from cltheory_service.records import LOCAL, Caller, Trial, Upload
from cltheory_service.store import uploads
from cltheory_service.store.database import Database
from cltheory_service.store.tables import now
from cltheory_workers.storage import Storage, StorageError, dataset_key
from cltheory_workers.uploads import load_upload, remove_partial_uploads, remove_upload, save_upload


class Datasets:
    def __init__(self, db: Database, storage: Storage, cache: Path, max_bytes: int) -> None:
        self._db, self._storage, self.max_bytes = db, storage, max_bytes
        self._load = functools.partial(load_upload, storage, cache=cache)
        self._cache, self._lock, self._holders, self._stale = cache, threading.Lock(), 0, False

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """No content is removed meanwhile, since what is being stored may come to use it."""
        with self._lock:
            self._holders += 1
        try:
            yield
        finally:
            # What cannot be removed now waits for the next time.
            with self._lock, contextlib.suppress(ServiceError, StorageError, OSError):
                self._holders -= 1
                if self._stale and not self._holders:
                    self._storage.ping()
                    with self._db.between_backups() as free:
                        for digest in uploads.unused(self._db) if free else ():
                            remove_upload(self._storage, digest, self._cache)
                            uploads.forget(self._db, digest)
                        self._stale = not free

    def tidy(self) -> None:
        """Remove the contents that have no name and no sweep, as soon as none is `held`."""
        with self.held():
            self._stale = True

    def recover(self) -> None:
        """At the start: remove what an upload that was cut short has left."""
        with contextlib.suppress(StorageError, OSError):
            remove_partial_uploads(self._storage, self._cache)
        self.tidy()

    def delete(self, name: str, caller: Caller = LOCAL) -> None:
        """Raises `Conflict` while a sweep needs it. A registered folder's own files stay."""
        if (upload := (known := uploads.by_name(self._db)).get(name)) is None:
            fix = suggest(name, known, "`cltheory datasets`") if known else "none has been uploaded"
            raise NotFound(f"there is no uploaded data set {name!r}; {fix}")
        check_may_change(caller, f"the data set {name}", upload.owner)
        uploads.remove(self._db, upload)
        self.tidy()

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
        return self.store(name, load_file(file, options, self.max_bytes), caller, options)

    def store(
        self,
        name: str,
        content: Content,
        caller: Caller = LOCAL,
        options: ReadingOptions = NO_OPTIONS,
    ) -> tuple[Upload, bool]:
        """Point a name at this content, and say whether the name is new.

        Sweeps that were submitted before keep the content that the name had then.
        """
        known = {"name": name, "owner": self.check_name(name, caller), "uploaded_at": now()}
        found = {"data_hash": content.info.digest, "class_sizes": list(content.class_sizes or ())}
        said = {"class_names": content.class_names, "notes": content.notes}
        upload = Upload.model_validate(vars(content.info) | known | found | said)
        with self.held():
            self.tidy()
            confirmed = options.unlabelled is not None
            warnings = uploads.add_content(self._db, upload.data_hash, confirmed=confirmed)
            save_upload(self._storage, content)
            return upload.model_copy(update={"warnings": warnings}), uploads.put(self._db, upload)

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
        warnings = tuple(uploads.warnings_of(self._db, data_hash))
        info = dataclasses.replace(content.info, warnings=warnings)
        return LazyArrays(info, load, content.class_sizes)

    def as_used_by(self, trials: Iterable[Trial]) -> dict[str, LazyArrays]:
        """As `for_specs`, but each name that these trials use has the content that they got."""
        sources = {(content_name(t.parameters), t.uses_upload): t.data_hash for t in trials}
        known = {n: data for n, data in self.for_specs().items() if (n, False) not in sources}
        used = {name: digest for (name, uploaded), digest in sources.items() if uploaded}
        held = {name: data.info.digest for name, data in known.items()}
        moved = {name: digest for name, digest in used.items() if held.get(name) != digest}
        return known | {name: self.by_hash(digest) for name, digest in moved.items()}

    def for_specs(self) -> dict[str, LazyArrays]:
        return {upload.name: self._unread(upload) for upload in self.listed()}

    def _unread(self, upload: Upload) -> LazyArrays:
        shared = upload.model_dump(include={field.name for field in dataclasses.fields(DataInfo)})
        sizes = ClassSizes(*upload.class_sizes) if upload.class_sizes else None
        shared["warnings"] = tuple(upload.warnings)
        unlabelled = upload.train_size - sum(sizes.train) if sizes else 0
        info = DataInfo(**shared, digest=upload.data_hash, unlabelled=unlabelled)
        return LazyArrays(info, functools.partial(self._load, upload.data_hash), sizes)
