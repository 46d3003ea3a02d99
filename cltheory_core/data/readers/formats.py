"""Telling a file's format from its content."""

import codecs
import re
import zipfile
from os import PathLike
from pathlib import Path
from typing import Literal, TypeAlias

from cltheory_core.data.readers.zips import ZIP_MAGIC
from cltheory_core.problems import refusal, unreadable

Format: TypeAlias = Literal["npz", "npy", "parquet", "csv", "zip"]

NPY_MAGIC = b"\x93NUMPY"
_KNOWN = "use an .npz, an .npy, a CSV or Parquet table, or a zip of images"
_AS_CSV = "save the sheet as CSV"
_AS_NPZ = "save its arrays with numpy.savez"
_OTHERS = {
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": ("compressed", "unpack it, or make a zip"),
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar": ("an archive that is not a zip", "make a zip"),
    rb"\xd0\xcf\x11\xe0": ("an Excel workbook", _AS_CSV),
    rb"\x80[\x02-\x05]": ("a pickle, and nothing is ever unpickled", _AS_NPZ),
    rb"\x89HDF|MATLAB \d": ("an HDF5 or MATLAB file", _AS_NPZ),
    rb"\x89PNG|\xff\xd8\xff": ("a single image", "put all the images into a zip"),
    rb"\s*(\{\s*\"|\[\s*[\[{])": ("JSON", "save the table as CSV or Parquet"),
    rb"\s*<(\?xml|!DOCTYPE|!doctype|html)": ("HTML or XML", _KNOWN),
}
_WIDE_TEXT = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def format_of(path: str | PathLike[str]) -> Format:
    """Raises `InvalidInput` for a format that is not read, saying what it is if that is known."""
    with Path(path).open("rb") as file:
        head = file.read(4096)
    if not head:
        raise refusal("file", "is empty", _KNOWN)
    if head.startswith(NPY_MAGIC):
        return "npy"
    if head.startswith(b"PAR1\x15"):  # Its first structure, so that a column PAR1 is no magic.
        return "parquet"
    if head.startswith(ZIP_MAGIC):
        return _kind_of_zip(path)
    for magic, (what, fix) in _OTHERS.items():
        if re.match(magic, head, re.DOTALL):
            raise refusal("file", f"is {what}", fix)
    if b"\0" in head and not head.startswith(_WIDE_TEXT):
        cause = f"is in no known format, and is not text (byte {head.index(0) + 1} is NUL)"
        raise refusal("file", cause, f"{_KNOWN}; save text as UTF-8")
    return "csv"


def _kind_of_zip(path: str | PathLike[str]) -> Format:
    with (
        unreadable("file", "is not a whole .npz or zip file", "make it again, and send all of it"),
        zipfile.ZipFile(path) as archive,
    ):
        names = archive.namelist()
    if {"xl/workbook.xml", "META-INF/manifest.xml"}.intersection(names):
        raise refusal("file", "is a spreadsheet's workbook", _AS_CSV)
    if any(name.endswith("/data.pkl") for name in names):
        raise refusal("file", "is a PyTorch pickle, and nothing is ever unpickled", _AS_NPZ)
    has_arrays = any(name.endswith(".npy") and "/" not in name for name in names)
    return "npz" if has_arrays else "zip"
