"""From arrays as users have them, to the types and layout of `Arrays`."""

import math

import numpy as np

from cltheory_core.data.splitting import Array
from cltheory_core.problems import refusal


def as_samples(name: str, x: Array, image_shape: str | None = None) -> Array:
    """With an `image_shape` such as 28x28, each row of numbers is an image."""
    x = squeezed(x)
    if image_shape:
        x = _as_images(x, image_shape)
    if x.dtype.kind not in "buif":
        raise refusal(name, f"holds {x.dtype} values", "use real numbers")
    if x.ndim not in (2, 3, 4) or x.size == 0:
        fix = "use (samples, features) or (samples, height, width, channels)"
        raise refusal(name, f"has shape {x.shape}", fix)
    if x.dtype.kind == "f":
        usable = (np.abs(x) <= np.finfo(np.float32).max).reshape(len(x), -1).all(axis=1)
        if not usable.all():
            cause = f"sample {usable.argmin()} holds NaN, infinity or a number too big for float32"
            raise refusal(name, cause, "remove or impute such values")
    if x.ndim == 2:
        return np.ascontiguousarray(x, dtype=np.float32)
    return _pixels(name, _channels_last(name, x))


def squeezed(x: Array) -> Array:
    """Vectors without the axes of length 1 that pooling leaves, as in (n, d, 1, 1)."""
    return x.reshape(len(x), -1) if x.ndim > 2 and max(x.shape[1:]) == x[:1].size else x


def _as_images(x: Array, written: str) -> Array:
    shape = tuple(map(int, written.split("x")))
    if x.ndim != 2 or x.shape[1] != math.prod(shape):
        has = f"{x.shape[1]:,} numbers" if x.ndim == 2 else f"the shape {x.shape[1:]}"
        cause = f"{written} is a row of {math.prod(shape):,} numbers, and a sample has {has}"
        raise refusal("image_shape", cause, "correct it, and set target or drop for other columns")
    return x.reshape(-1, *shape)


def _channels_last(name: str, x: Array) -> Array:
    if x.ndim == 3:
        return x[..., None]
    if x.shape[-1] in (1, 3):
        return x
    if x.shape[1] in (1, 3):
        return np.moveaxis(x, 1, -1)
    raise refusal(name, f"has shape {x.shape}", "give images 1 channel (grey) or 3 (RGB)")


def _pixels(name: str, x: Array) -> Array:
    low, high = float(x.min()), float(x.max())
    if low >= 0 and high <= 1:
        return np.ascontiguousarray(x, dtype=np.float32)
    if low >= 0 and high <= 255 and (x.dtype.kind != "f" or np.array_equal(x, np.round(x))):
        return np.ascontiguousarray(x, dtype=np.uint8)
    fix = "use whole numbers from 0 to 255, or fractions from 0 to 1, without normalising"
    raise refusal(name, f"has pixels from {low:g} to {high:g}", fix)
