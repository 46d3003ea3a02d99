"""Reading a user's data set, in whichever format it is."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cltheory_core.data.arrays import NAMES, SECOND_SIDE, Arrays
from cltheory_core.data.folder import ImageFolder
from cltheory_core.data.readers.formats import format_of
from cltheory_core.data.readers.npz import read_arrays, to_arrays
from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.data.readers.table.read import read_sheet
from cltheory_core.problems import refusal

if TYPE_CHECKING:
    from cltheory_core.data.images.checking import Progress


def load_dataset(
    path: str | PathLike[str], *, max_bytes: int | None = None, **options: Any
) -> Arrays | ImageFolder:
    """Read your own data set from an .npz, an .npy, a CSV or Parquet table, or a set of images.

    Pass the result to `configure`, `train` or `run` as `datasets={"mine": ...}`. The formats are
    described in docs/data.md.

    Args:
        path: The file, or a zip or a folder of images. A folder's images stay on disk.
        max_bytes: The largest size that a file may have once it is unpacked. By default there is no
            limit.
        **options: How to read the file, as for an upload, such as `target="rings"` or
            `image_size=64`.

    Returns:
        The data, divided into a training split and a held-out split. Its `notes` say how the file
            was interpreted.

    Raises:
        InvalidInput: If an option is invalid, or the file is malformed, ambiguous or too large. The
            message names the array, table cell or image at fault.

    Example:
        >>> import tempfile, numpy as np
        >>> from cltheory import configure, load_dataset
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     np.save(f"{folder}/x.npy", np.random.default_rng(0).normal(size=(1000, 6)))
        ...     data = load_dataset(f"{folder}/x.npy")
        >>> data.info.shape
        (6,)
        >>> config = configure({"dataset": "mine", "d": 4}, datasets={"mine": data})
    """
    chosen, path = ReadingOptions.parse(options), Path(path).expanduser()
    return load_folder(path, chosen) if path.is_dir() else load_file(path, chosen, max_bytes)


def load_file(path: Path, options: ReadingOptions, max_bytes: int | None) -> Arrays:
    match format_of(path):
        case "npz":
            roles = NAMES + SECOND_SIDE
            options.allow_only("an .npz", "task", "unlabelled", "image_shape", "drop", *roles)
            return to_arrays(read_arrays(path, max_bytes=max_bytes), options)
        case "npy":
            options.allow_only("an .npy", "image_shape")
            return to_arrays(read_arrays(path, max_bytes=max_bytes), options)
        case "zip":
            from cltheory_core.data.images.zipped import read_zip

            check_image_options(options)
            return read_zip(path, max_bytes, options)
        case "csv" | "parquet":
            from cltheory_core.data.images.column import image_column, read_column
            from cltheory_core.data.readers.table import features

            sheet = read_sheet(path, max_bytes, options)
            if name := image_column(sheet, options):
                return read_column(sheet, name, max_bytes, options)
            return features.to_arrays(sheet, options, max_bytes)


def load_folder(
    path: Path, options: ReadingOptions, progress: Progress | None = None
) -> ImageFolder:
    from cltheory_core.data.images.checking import unwatched
    from cltheory_core.data.images.indexing import index_folder

    check_image_options(options)
    return index_folder(path.absolute(), options, progress or unwatched)


def check_image_options(options: ReadingOptions) -> None:
    options.allow_only("images", "task", "target", "unlabelled", "image_size", "held_out")
    if options.task == "regression":
        raise refusal("task", "images' folders are classes", "put numbers to predict into an .npz")
