"""A zip of images, decoded into memory. Nothing is written to disk."""

import re
import threading
import zipfile
from os import PathLike

from cltheory_core.data.arrays import Arrays
from cltheory_core.data.images.in_memory import decode_all
from cltheory_core.data.images.layout import arrange
from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.data.readers.zips import open_zip
from cltheory_core.problems import refusal
from cltheory_core.text import encoding_of

_UTF8 = 0x800


def read_zip(path: str | PathLike[str], max_bytes: int | None, options: ReadingOptions) -> Arrays:
    with open_zip(path, max_bytes) as archive:
        members, turn = _members(archive), threading.Lock()

        def content(name: str) -> bytes:
            with turn, archive.open(members[name]) as file:
                return file.read(members[name].file_size)  # Unbounded, it would inflate all.

        layout = arrange(members, content, options)
        x, notes = decode_all(layout.files, content, options.image_size, max_bytes)
    arrays = Arrays.split(x, layout.labels if layout.class_names else None, layout.held_out)
    return arrays.described(layout.notes + notes, layout.class_names)


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Its files, by their paths."""
    members = {}
    for member in archive.infolist():
        name = member.filename
        if not member.flag_bits & _UTF8 and name == member.orig_filename:
            raw = name.encode("cp437")  # As zipfile took it. A Mac writes UTF-8 without saying so.
            name = raw.decode(encoding_of(raw, "cp437"))
        name = name.replace("\\", "/").removeprefix("./")
        if not name or name.endswith("/"):
            continue
        if {"", ".", ".."}.intersection(name.split("/")) or re.match(r"[A-Za-z]:/", name):
            raise refusal(name, "has a path that leaves the archive", "zip the folder itself")
        if name in members:
            raise refusal(name, "appears twice", "keep one of them")
        members[name] = member
    return members
