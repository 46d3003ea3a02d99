"""Zip archives. Members are only ever read into memory, so none can land outside a folder."""

from __future__ import annotations

import bz2
import contextlib
import copy
import io
import lzma
import struct
import zipfile
from collections.abc import Iterator
from os import PathLike
from typing import IO

from cltheory_core.problems import check_size, refusal, unreadable

ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_ENCRYPTED = 0x1
_AGAIN = "zip it again with the usual method (Deflate), and no password"
_SPARE_BYTES = 1 << 16
"""An LZMA stream with no end marker can decode to a little more than was put in."""


@contextlib.contextmanager
def open_zip(path: str | PathLike[str], max_bytes: int | None) -> Iterator[zipfile.ZipFile]:
    """One that unpacks to at most `max_bytes`: no member is read past the size that it states."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_size("unpacks to", size, max_bytes, "upload a subset, or store images as uint8")
        for member in archive.infolist():
            if member.flag_bits & _ENCRYPTED:
                raise refusal(member.filename, "needs a password", "zip it again without one")
            if member.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
                _check_stated_size(archive, member)
            elif member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise refusal(member.filename, "is compressed by an unusual method", _AGAIN)
        yield archive


def _check_stated_size(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """Of bzip2 and LZMA, zipfile inflates a whole block before it looks at the size."""
    inflate = bz2.BZ2File if member.compress_type == zipfile.ZIP_BZIP2 else _lzma_file
    packed = copy.copy(member)
    packed.compress_type, packed.file_size = zipfile.ZIP_STORED, member.compress_size
    del packed.CRC  # It is of the inflated bytes, and is checked when they are read.
    with (
        unreadable(member.filename, "is damaged", _AGAIN),
        archive.open(packed) as stream,
        inflate(stream) as file,
        contextlib.suppress(EOFError),
    ):
        left = member.file_size + _SPARE_BYTES
        while block := file.read(io.DEFAULT_BUFFER_SIZE):
            if (left := left - len(block)) < 0:
                raise refusal(member.filename, "unpacks to more than the zip says", _AGAIN)


def _lzma_file(stream: IO[bytes]) -> lzma.LZMAFile:
    """In a zip, four bytes of version and length come before LZMA's five of properties."""
    bits, dictionary = struct.unpack("<4xBI", stream.read(9))
    options = {"lc": bits % 9, "lp": bits // 9 % 5, "pb": bits // 45, "dict_size": dictionary}
    filters = [{"id": lzma.FILTER_LZMA1, **options}]
    return lzma.LZMAFile(stream, format=lzma.FORMAT_RAW, filters=filters)
