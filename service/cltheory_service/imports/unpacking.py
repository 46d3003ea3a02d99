"""Reading a bundle, which may be damaged or hostile. No name in it is ever used as a path."""

import contextlib
import hashlib
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import safetensors
from pydantic import BaseModel, ValidationError

from cltheory_core.data.readers.zips import open_zip
from cltheory_core.problems import InvalidInput, check_size, refusal, unreadable
from cltheory_service.imports.format import (
    FORMAT,
    MANIFEST,
    REPORT,
    SWEEP,
    TRIALS,
    BundledSweep,
    BundledTrial,
    Manifest,
    weights_name,
)
from cltheory_service.results.table import MOST_ROWS
from cltheory_service.store.migrations.later_options import (
    definition_of_0010,
    trial_of_0010,
    with_options_of_0009,
)

MOST_RECORD_BYTES = 256 << 20
AGAIN = "ask its sender to run `cltheory bundle` again, and to send the file unchanged"
_MOST_GROWTH, _SMALL = 200, 1 << 20
_RecordT = TypeVar("_RecordT", bound=BaseModel)


class _Version(BaseModel):
    format: int


@dataclass(frozen=True)
class Bundle:
    sweep: BundledSweep
    trials: list[BundledTrial]
    manifest: Manifest
    archive: zipfile.ZipFile

    @property
    def digest(self) -> str:
        """Of all but the report, which is only for people and is never stored."""
        hashes = sorted(item for item in self.manifest.files.items() if item[0] != REPORT)
        return hashlib.sha256(repr(hashes).encode()).hexdigest()

    def weights(self, place: int) -> bytes | None:
        name = weights_name(place)
        return self.archive.read(name) if name in self.manifest.files else None


def damaged(cause: str) -> InvalidInput:
    return refusal("bundle", cause, AGAIN)


@contextlib.contextmanager
def open_bundle(path: Path, max_bytes: int) -> Iterator[Bundle]:
    """Raises `InvalidInput`."""
    with contextlib.ExitStack() as cleanup:
        with unreadable("bundle", "is damaged", AGAIN):
            archive = cleanup.enter_context(open_zip(path, None))
            _check_sizes(archive, path.stat().st_size, max_bytes)
            bundle = _read(archive)
        yield bundle


def _check_sizes(archive: zipfile.ZipFile, packed: int, max_bytes: int) -> None:
    """Before anything is unpacked. Records shrink some tens of times, and weights hardly at all."""
    sizes = [(m.filename.startswith("weights/"), m.file_size) for m in archive.infolist()]
    weights, records = (sum(size for own, size in sizes if own == kind) for kind in (True, False))
    fix = "bundle a smaller sweep"
    check_size("unpacks to", weights + records, max_bytes, f"{fix}, or no weights", "bundle")
    check_size("has records of", records, MOST_RECORD_BYTES, fix, "bundle")
    if records > _SMALL + _MOST_GROWTH * packed or weights > _SMALL + 4 * packed:
        raise damaged(f"unpacks from {packed:,} bytes to {weights + records:,}, as no bundle does")


def _read(archive: zipfile.ZipFile) -> Bundle:
    if MANIFEST not in (names := archive.namelist()):
        fix = "give a table as CSV or Parquet, or a file that `cltheory bundle` made"
        raise refusal("file", "is a zip, but no bundle", fix)
    if (found := _record(_Version, archive.read(MANIFEST), MANIFEST).format) > FORMAT:
        cause = f"has format {found}, and this version reads up to format {FORMAT}"
        raise refusal("bundle", cause, "upgrade cltheory")
    manifest = _record(Manifest, archive.read(MANIFEST), MANIFEST)
    if sorted(names) != sorted([MANIFEST, *manifest.files]):
        raise damaged("does not hold just the files that its manifest lists")
    for name, digest in manifest.files.items():
        with archive.open(name) as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != digest:  # type: ignore[call-overload]
                raise damaged(f"{name!r} has changed since the bundle was made")
    trials: list[BundledTrial] = []
    with archive.open(TRIALS) as lines:
        for number, line in enumerate(lines, 1):
            if number > MOST_ROWS:
                raise refusal("bundle", f"has over {MOST_ROWS:,} trials", "bundle a smaller sweep")
            trials.append(_record(BundledTrial, line, f"line {number} of {TRIALS}"))
    if not trials:
        raise damaged("has no trials")
    weights = manifest.files.keys() - {SWEEP, TRIALS, REPORT}
    if strays := weights - {*map(weights_name, range(len(trials)))}:
        raise damaged(f"holds {min(strays)!r}, which is no part of a bundle")
    for name in weights:
        safetensors.deserialize(archive.read(name))  # type: ignore[no-untyped-call]
    sweep = _record(BundledSweep, archive.read(SWEEP), SWEEP)
    for trial in trials if manifest.format < 2 and not sweep.is_table else ():
        trial.parameters = with_options_of_0009(trial.parameters)
    if manifest.format < 3 and not sweep.is_table:
        sweep.definition = definition_of_0010(sweep.definition)
        trials = [trial.model_copy(update=trial_of_0010(dict(trial))) for trial in trials]
    return Bundle(sweep, trials, manifest, archive)


def _record(kind: type[_RecordT], content: bytes, place: str) -> _RecordT:
    try:
        return kind.model_validate_json(content)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "its content"
        raise damaged(f"{place} is not valid at {where!r} ({fault['msg']})") from None
