"""Zip archives. Members are only ever read into memory, so none can land outside a folder."""

from __future__ import annotations

import contextlib
import zipfile
from collections.abc import Iterator
from os import PathLike

from cltheory_core.data.refusals import check_size, refusal

ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")


@contextlib.contextmanager
def open_zip(path: str | PathLike[str], max_bytes: int | None) -> Iterator[zipfile.ZipFile]:
    """One that unpacks to at most `max_bytes`: no member is read past the size that it states."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_size("unpacks to", size, max_bytes, "upload a subset, or store images as uint8")
        for member in archive.infolist():
            # Of the other methods, zipfile inflates a whole block before it looks at the size.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                fix = "zip it again with the usual method (Deflate), and no password"
                raise refusal(member.filename, "is compressed by an unusual method", fix)
        yield archive
