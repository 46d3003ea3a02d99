from pathlib import Path
from typing import ClassVar

import numpy as np

from cltheory_core.data.arrays import Arrays, ClassSizes
from cltheory_core.data.public.base import PublicDataset
from cltheory_core.part import register


@register
class Stl10(PublicDataset):
    """STL-10's labelled images (Coates, Ng and Lee, 2011): 96x96 colour photographs in 10 classes.
    5,000 are for training, and 8,000 are held out. Its unlabelled images are not used."""

    name = "stl10"
    shape = (3, 96, 96)
    sizes = ClassSizes((500,) * 10, (800,) * 10)
    archives: ClassVar = {"stl10_binary.tar.gz": "91f7769df0f17e558f3565bffb0c7dfb"}

    @classmethod
    def urls(cls) -> list[str]:
        from torchvision.datasets import STL10  # Slow to import.

        return [STL10.url]

    @classmethod
    def read(cls, folder: Path, *, download: bool) -> Arrays:
        from torchvision.datasets import STL10

        train, test = STL10(folder, "train", download=download), STL10(folder, "test")
        x = (np.moveaxis(split.data, 1, -1) for split in (train, test))
        return Arrays(next(x), next(x), train.labels.astype(np.int64), test.labels.astype(np.int64))
