import functools

import numpy as np

from cltheory_core.data.arrays import Arrays
from cltheory_core.data.stored import StoredDataset
from cltheory_core.part import register


@register
class Digits(StoredDataset):
    """scikit-learn's 1,797 handwritten digits as 8x8 grey images, with a fixed fifth held out."""

    name = "digits"

    @property
    def default_augmentation(self) -> str:
        return "crop+gaussian_channel"  # A mirrored digit is not that digit.

    def arrays(self) -> Arrays:
        return _digits()


@functools.cache
def _digits() -> Arrays:
    from sklearn.datasets import load_digits  # Slow to import, and needed only here.

    digits = load_digits()
    x, y = (digits.images[..., None] / 16).astype(np.float32), digits.target.astype(np.int64)
    return Arrays.split(x, y)
