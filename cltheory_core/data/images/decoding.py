"""From an image file to its pixels, upright, opaque and of the data set's one size."""

import io
import statistics
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from cltheory_core.data.arrays import Array
from cltheory_core.data.folder import Frame
from cltheory_core.problems import refusal, unreadable

# Pillow knows many more, and runs an outside program for one of them.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
_MOST_PIXELS, _LONGEST_KEPT_SIDE, _USUAL_SIDE = 80_000_000, 512, 224
_DEEP = ("I;16", "I;16L", "I;16B", "I;16N", "I", "F")
_GREY = ("1", "L", "LA", *_DEEP)
_WHITE_IS_ZERO = 0
_REPLACE = "replace or remove it"


class Header(NamedTuple):
    """What is known of an image before it is decoded."""

    height: int
    width: int
    grey: bool
    deep: bool
    transparent: bool
    several: bool


def read_header(name: str, file: IO[bytes], max_bytes: int | None) -> Header:
    """`max_bytes` limits the image as Pillow would hold it, at up to 4 bytes a pixel."""
    most = _MOST_PIXELS if max_bytes is None else min(_MOST_PIXELS, max_bytes // 4)
    with _naming(name), _open(name, file, most) as image:
        width, height = image.size
        grey = image.mode in _GREY or (image.mode == "P" and _has_grey_palette(image))
        several = image.format != "MPO" and getattr(image, "is_animated", False)
        # A TIFF's size is upright already.
        if image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in range(5, 9):
            width, height = height, width
        return Header(
            height, width, grey, image.mode in _DEEP, image.has_transparency_data, several
        )


def common_frame(headers: Counter[Header], side: int | None) -> tuple[Frame, list[str]]:
    """The frame for images with these headers, and what that does to them."""
    sizes, notes = {(header.height, header.width) for header in headers}, []
    if side is None and (len(sizes) > 1 or max(map(max, sizes)) > _LONGEST_KEPT_SIDE):
        shorter = (min(header.height, header.width) for header in headers.elements())
        side = min(statistics.median_low(shorter), _USUAL_SIDE)
    height, width = (side, side) if side else next(iter(sizes))
    if sizes != {(height, width)}:
        were = (
            f"of {len(sizes):,} sizes" if len(sizes) > 1 else "of {}x{} pixels".format(*min(sizes))
        )
        notes.append(
            f"Images {were} were scaled, and cut to their central {height}x{width} pixels. "
            "For another size, set image_size."
        )
    grey, deep = all(header.grey for header in headers), all(header.deep for header in headers)
    changes: Sequence[tuple[str, bool, str]] = (
        ("grey", not grey, "Grey images among coloured ones became RGB"),
        ("deep", not deep, "Images of more than 8 bits among others were rounded to 8"),
        ("transparent", True, "Images with transparency were laid on white"),
        ("several", True, "Of files with several frames, only the first is used"),
    )
    for trait, changed, note in changes:
        if changed and (count := sum(n for one, n in headers.items() if getattr(one, trait))):
            notes.append(f"{note} ({count:,} of {headers.total():,}).")
    return Frame(height, width, 1 if grey else 3, deep), notes


def decode(name: str, content: bytes, frame: Frame) -> Array:
    """(height, width, channels)."""
    with _naming(name), _open(name, io.BytesIO(content)) as opened:
        # A JPEG decodes much faster at a half, a quarter or an eighth of its size.
        opened.draft(None, (2 * max(frame.height, frame.width),) * 2)
        image = ImageOps.exif_transpose(opened)
        if image.mode in _DEEP:
            fractions = _fractions(name, image, opened)
            image = Image.fromarray(
                fractions if frame.deep else (fractions * 255).round().astype("B")
            )
        elif image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        if not frame.deep:
            image = image.convert("L" if frame.channels == 1 else "RGB")
        if image.size != (size := (frame.width, frame.height)):
            image = ImageOps.fit(image, size, Image.Resampling.BICUBIC)
        pixels = np.asarray(image).reshape(frame.height, frame.width, frame.channels)
        return pixels.clip(0, 1) if frame.deep else pixels


def _naming(name: str) -> AbstractContextManager[None]:
    return unreadable(name, "is damaged", _REPLACE)


def _open(name: str, file: IO[bytes], most_pixels: int = _MOST_PIXELS) -> Image.Image:
    too_large = refusal(name, f"is over the limit of {most_pixels:,} pixels", "scale it down")
    try:
        image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        cause = f"is damaged, or is none of {', '.join(_FORMATS)}"
        raise refusal(name, cause, _REPLACE) from None
    except Image.DecompressionBombError:
        raise too_large from None
    if image.width * image.height > most_pixels:
        raise too_large
    return image


def _has_grey_palette(image: Image.Image) -> bool:
    palette = image.getpalette() or []
    return palette[0::3] == palette[1::3] == palette[2::3]


def _fractions(name: str, image: Image.Image, opened: Image.Image) -> Array:
    """Pillow's own conversion would clip all but the darkest 256 levels to white."""
    if image.mode == "I" and opened.format not in ("PNG", "PPM"):
        raise refusal(name, "has signed or 32-bit pixels", "save it with 8 or 16 bits, unsigned")
    pixels = np.asarray(image).astype(np.float32) / np.float32(1 if image.mode == "F" else 65535)
    if not 0 <= pixels.min() <= pixels.max() <= 1:
        cause = f"has pixels from {pixels.min():g} to {pixels.max():g}"
        raise refusal(name, cause, "scale them to lie from 0 to 1")
    # Pillow honours these two only at 8 bits.
    if getattr(opened, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        pixels = 1 - pixels
    if (clear := opened.info.get("transparency")) is not None:
        pixels[np.asarray(image) == clear] = 1
    return pixels
