import gzip
import hashlib
import tempfile
import zlib
from pathlib import Path
from typing import ClassVar

from cltheory_core.data.arrays import Arrays, ClassSizes
from cltheory_core.data.public.base import PublicDataset
from cltheory_core.part import register


@register
class FashionMnist(PublicDataset):
    """Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017): 28x28 grey pictures of clothes in 10 classes.
    60,000 are for training, and its 10,000 test images are held out."""

    name = "fashion_mnist"
    shape = (1, 28, 28)
    sizes = ClassSizes((6000,) * 10, (1000,) * 10)
    archives: ClassVar = {
        "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
    }
    unpacked: ClassVar = [
        "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "9018921c3c673c538a1fc5bad174d6f9",
        "8181f5470baa50b63fa0f6fddb340f0a",
        "15d484375f8d13e6eb1aabb0c3f46965",
    ]
    """The MD5 of what each archive holds. Debian's copies hold the same, compressed anew."""

    @classmethod
    def urls(cls) -> list[str]:
        from torchvision.datasets import FashionMNIST  # Slow to import.

        return [FashionMNIST.mirrors[0] + name for name in cls.archives]

    @classmethod
    def read(cls, folder: Path, *, download: bool) -> Arrays:
        from torchvision.datasets import FashionMNIST, utils

        # torchvision trusts whatever it finds unpacked, so the files are unpacked afresh.
        with tempfile.TemporaryDirectory() as scratch:
            (raw := Path(scratch, "FashionMNIST", "raw")).mkdir(parents=True)
            for url, (name, md5), inner in zip(
                cls.urls(), cls.archives.items(), cls.unpacked, strict=True
            ):
                if download and _content(folder / name, inner) is None:
                    utils.download_url(url, folder, name, md5)
                if (content := _content(folder / name, inner)) is None:
                    raise RuntimeError(f"{name} is missing or damaged")
                (raw / name).with_suffix("").write_bytes(content)
            train, test = FashionMNIST(scratch, train=True), FashionMNIST(scratch, train=False)
        x = (split.data.numpy()[..., None] for split in (train, test))
        return Arrays(next(x), next(x), train.targets.numpy(), test.targets.numpy())


def _content(archive: Path, md5: str) -> bytes | None:
    try:
        content = gzip.decompress(archive.read_bytes())
    except (OSError, EOFError, zlib.error):
        return None
    return content if hashlib.md5(content, usedforsecurity=False).hexdigest() == md5 else None
