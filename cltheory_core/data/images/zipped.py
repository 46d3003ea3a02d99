"""A zip of images, decoded into memory. Nothing is written to disk."""

import io
import math
import re
import threading
import zipfile
from os import PathLike

import numpy as np

from cltheory_core.data.arrays import Array, Arrays
from cltheory_core.data.images.checking import choose_frame, for_each, unwatched
from cltheory_core.data.images.decoding import decode
from cltheory_core.data.images.layout import arrange
from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.data.readers.zips import open_zip
from cltheory_core.problems import check_size, refusal
from cltheory_core.text import encoding_of

_UTF8 = 0x800


def read_zip(path: str | PathLike[str], max_bytes: int | None, options: ReadingOptions) -> Arrays:
    with open_zip(path, max_bytes) as archive:
        members, turn = _members(archive), threading.Lock()

        def content(name: str) -> bytes:
            with turn, archive.open(members[name]) as file:
                return file.read(members[name].file_size)  # Unbounded, it would inflate all.

        def pixels(name: str) -> Array:
            return decode(name, content(name), frame)

        layout = arrange(members, options)
        frame, notes = choose_frame(
            layout.files,
            lambda name: io.BytesIO(content(name)),
            options.image_size,
            unwatched,
            max_bytes,
        )
        order = np.argsort(layout.held_out, kind="stable")
        shape, kind = (len(order), *frame[:3]), np.dtype(np.float32 if frame.deep else np.uint8)
        fix = "set a smaller image_size, use fewer images, or have an admin register the folder"
        check_size("decodes to", math.prod(shape) * kind.itemsize, max_bytes, fix)
        x, files = np.empty(shape, kind), [layout.files[row] for row in order]
        for row, image in enumerate(for_each(pixels, files, "decoding", unwatched)):
            x[row] = image
    y, train = layout.labels[order], int((~layout.held_out).sum())
    labels = (y[:train], y[train:]) if layout.class_names else (None, None)
    return Arrays(x[:train], x[train:], *labels).described(layout.notes + notes, layout.class_names)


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
