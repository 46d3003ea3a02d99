import functools

import numpy as np
from pydantic import Field

from cltheory_core.data.arrays import Arrays
from cltheory_core.data.stored import StoredDataset
from cltheory_core.part import register


@register
class Orthonormal(StoredDataset):
    """Nearly orthonormal vectors in classes of equal size, as the theorems on depth assume.

    Each sample is a different basis vector, plus noise. The held-out half consists of further basis
    vectors, so its classes cannot be predicted. A sample has 2 x classes x per_class coordinates.
    """

    name = "orthonormal"

    standardise: bool = False
    """Standardise the encoder's inputs to mean 0 and variance 1. They are then not orthonormal."""
    classes: int = Field(4, ge=2, le=32)
    """Number of classes."""
    per_class: int = Field(32, ge=2, le=64)
    """Number of training samples in each class."""
    noise: float = Field(0.1, ge=0, le=10)
    """The root mean square length of each sample's noise, which is the same for every seed."""

    def arrays(self) -> Arrays:
        return _arrays(self.classes, self.per_class, self.noise)


@functools.lru_cache(maxsize=8)
def _arrays(classes: int, per_class: int, noise: float) -> Arrays:
    half = classes * per_class
    # NumPy promises that this legacy generator's stream never changes.
    signs = 2.0 * np.random.RandomState(0).randint(2, size=(2 * half, 2 * half)) - 1
    x = (np.eye(2 * half) + noise / np.sqrt(2 * half) * signs).astype(np.float32)
    y = np.arange(half, dtype=np.int64) % classes
    return Arrays(x[:half], x[half:], y, y.copy())
