"""Decoding a whole data set of images into memory."""

import io
import math
from collections.abc import Callable, Sequence

import numpy as np

from cltheory_core.data.arrays import Array
from cltheory_core.data.images.checking import choose_frame, for_each, unwatched
from cltheory_core.data.images.decoding import decode
from cltheory_core.problems import check_size


def decode_all(
    files: Sequence[str], content: Callable[[str], bytes], side: int | None, max_bytes: int | None
) -> tuple[Array, list[str]]:
    """Their pixels, and notes on what was done to them."""

    def pixels(name: str) -> Array:
        return decode(name, content(name), frame)

    frame, notes = choose_frame(
        files, lambda name: io.BytesIO(content(name)), side, unwatched, max_bytes
    )
    shape, kind = (len(files), *frame[:3]), np.dtype(np.float32 if frame.deep else np.uint8)
    fix = "set a smaller image_size, use fewer images, or have an admin register the folder"
    check_size("decodes to", math.prod(shape) * kind.itemsize, max_bytes, fix)
    x = np.empty(shape, kind)
    for row, image in enumerate(for_each(pixels, files, "decoding", unwatched)):
        x[row] = image
    return x, notes
