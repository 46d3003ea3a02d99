"""Zip archives. Members are only ever read into memory, so none can land outside a folder."""

import contextlib
import copy
import zipfile
from collections.abc import Iterator
from os import PathLike

from cltheory_core.problems import check_size, refusal, unreadable

ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_ENCRYPTED = 0x1
_AGAIN = "zip it again with the usual method (Deflate), and no password"
_SPARE_BYTES = 1 << 16
"""An LZMA stream with no end marker can decode to a little more than was put in."""
_READ_BYTES = {zipfile.ZIP_BZIP2: 32, zipfile.ZIP_LZMA: 4096}
"""Of these, zipfile inflates all that it reads before it looks at the size. So many bytes hold
under 50 MB."""


@contextlib.contextmanager
def open_zip(path: str | PathLike[str], max_bytes: int | None) -> Iterator[zipfile.ZipFile]:
    """One that unpacks to at most `max_bytes`: no member is read past the size that it states."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_size("unpacks to", size, max_bytes, "upload a subset, or store images as uint8")
        for member in archive.infolist():
            if member.flag_bits & _ENCRYPTED:
                raise refusal(member.filename, "needs a password", "zip it again without one")
            if member.compress_type in _READ_BYTES:
                _check_stated_size(archive, member)
            elif member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise refusal(member.filename, "is compressed by an unusual method", _AGAIN)
        yield archive


def _check_stated_size(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    longer, step = copy.copy(member), _READ_BYTES[member.compress_type]
    longer.file_size += _SPARE_BYTES
    del longer.CRC  # It is checked when the member is read for its content.
    with unreadable(member.filename, "is damaged", _AGAIN), archive.open(longer) as file:
        vars(file)["MIN_READ_SIZE"] = step
        if sum(map(len, iter(lambda: file.read(step), b""))) == longer.file_size:
            raise refusal(member.filename, "unpacks to more than the zip says", _AGAIN)
