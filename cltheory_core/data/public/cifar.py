from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from cltheory_core.data.arrays import Arrays, ClassSizes
from cltheory_core.data.public.base import PublicDataset
from cltheory_core.part import register


class _Cifar(PublicDataset):
    shape = (3, 32, 32)

    @classmethod
    def _reader(cls) -> Any:
        from torchvision import datasets  # Slow to import.

        return getattr(datasets, cls.name.upper())

    @classmethod
    def urls(cls) -> list[str]:
        return [cls._reader().url]

    @classmethod
    def read(cls, folder: Path, *, download: bool) -> Arrays:
        # The files are pickles, which torchvision opens only once they have their checksums.
        train = cls._reader()(folder, train=True, download=download)
        test = cls._reader()(folder, train=False)
        labels = (np.array(split.targets, np.int64) for split in (train, test))
        return Arrays(train.data, test.data, next(labels), next(labels))


@register
class Cifar10(_Cifar):
    """CIFAR-10 (Krizhevsky, 2009): 32x32 colour photographs in 10 classes. 50,000 are for training,
    and its 10,000 test images are held out. Each worker's machine downloads it once."""

    name = "cifar10"
    sizes = ClassSizes((5000,) * 10, (1000,) * 10)
    archives: ClassVar = {"cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a"}


@register
class Cifar100(_Cifar):
    """CIFAR-100 (Krizhevsky, 2009): like `cifar10`, but with 100 classes."""

    name = "cifar100"
    sizes = ClassSizes((500,) * 100, (100,) * 100)
    archives: ClassVar = {"cifar-100-python.tar.gz": "eb9058c3a382ffc7106e4002c42a8d85"}
