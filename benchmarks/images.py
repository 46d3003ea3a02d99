"""The images that the benchmarks train on and augment."""

import os

import numpy as np

from cltheory_core.data.arrays import Arrays


def cifar_like() -> Arrays:
    """Those of the .npz file that `IMAGES` names, or else random ones of CIFAR's shape."""
    if path := os.environ.get("IMAGES"):
        with np.load(path) as file:
            return Arrays(file["x_train"], file["x_test"], None, None)
    x = np.random.default_rng(0).integers(256, size=(4096, 32, 32, 3), dtype=np.uint8)
    return Arrays(x, x[:256], None, None)
