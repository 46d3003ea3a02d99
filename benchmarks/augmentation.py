"""SimCLR's two views of each image: whole batches, against torchvision's image by image."""

import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

from benchmarks.findings import Finding, at_least
from benchmarks.images import cifar_like
from cltheory_core import configure
from cltheory_core.training.feed import Feed

N, ROUNDS = 256, 15
TRIAL = {
    "dataset": "images",
    "encoder": "cnn",
    "N": N,
    "augmentation": "crop+flip+colour_jitter+grey+blur",
    "augmentation_strength": 1,
    "grey.probability": 0.2,
    "blur.probability": 0.5,
}


def against_torchvision() -> Iterator[Finding]:
    """Both go from stored bytes to a batch of floats. The fastest of torchvision's ways counts."""
    torch.set_num_threads(1)
    data = cifar_like()
    config = configure(TRIAL, datasets={"images": data})
    pictures = [Image.fromarray(image) for image in data.x_train[: 4 * N]]
    tensors = [v2.functional.pil_to_tensor(picture) for picture in pictures]
    floats = v2.ToDtype(torch.float32, scale=True)
    ways = {
        "ours": Feed([config], config.dataset.open(torch.device("cpu"))).next,
        "v1 on PIL images": _image_by_image(transforms, pictures, transforms.ToTensor()),
        "v2 on PIL images": _image_by_image(v2, pictures, v2.PILToTensor(), floats),
        "v2 on tensors": _image_by_image(v2, tensors, floats),
    }
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _, (name, batch) in itertools.product(range(ROUNDS), ways.items()):
        began = time.process_time()
        batch()
        seconds[name].append(time.process_time() - began)
    rates = {name: N / statistics.median(times) for name, times in seconds.items()}
    ours, best = rates.pop("ours"), max(rates.values())
    figures = f"{ours:,.0f} against " + ", ".join(f"{r:,.0f} for {n}" for n, r in rates.items())
    yield at_least("two views: images a CPU-second", ours / best, 10, figures)


def _image_by_image(library: Any, images: list[Any], *to_floats: Any) -> Callable[[], Any]:
    view = library.Compose(
        [
            library.RandomResizedCrop(32, scale=(0.08, 1)),
            library.RandomHorizontalFlip(),
            library.RandomApply([library.ColorJitter(0.8, 0.8, 0.8, 0.2)], p=0.8),
            library.RandomGrayscale(0.2),
            library.RandomApply([library.GaussianBlur(3, (0.1, 2))], p=0.5),
            *to_floats,
        ]
    )
    return functools.partial(_two_views, view, itertools.cycle(images))


def _two_views(view: Any, images: Iterator[Any]) -> torch.Tensor:
    return torch.stack([view(image) for image in itertools.islice(images, N) for _ in range(2)])
