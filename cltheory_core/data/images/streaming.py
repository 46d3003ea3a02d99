"""Samples from a folder, decoded in threads just before they are needed."""

import hashlib
import itertools
import os
import platform
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from cltheory_core.data.arrays import Array
from cltheory_core.data.base import Samples
from cltheory_core.data.folder import ImageFolder
from cltheory_core.data.images.decoding import decode
from cltheory_core.data.sources import FiniteSource, Pool, as_float, as_moments
from cltheory_core.data.splitting import NO_LABEL, identities_of
from cltheory_core.data.unseen_classes import Withholding

_BATCHES_AHEAD, _DECODERS_FOR_A_CARD = 2, 8


class FolderSource(FiniteSource):
    """It gives what an `ArraySource` of the same images would, whatever the threads' timing.

    Each file is checked against its record whenever it is read, and `OSError` names one that fails.
    """

    def __init__(self, folder: ImageFolder, rule: Withholding | None, device: torch.device) -> None:
        self._folder, self._frame, self._device = folder, folder.target, device
        self._names = folder.files.tobytes().split(b"\0")
        first = os.fsdecode(self._names[0])
        if not (places := [place for place in folder.places if (place / first).is_file()]):
            raise OSError(
                f"{folder.places[0] / first} is missing on {platform.node()}; mount the folder "
                "there under the same path, or register it where it is now"
            )
        self._root = places[0]
        kept = rule.keeps(folder.labels) if rule else np.ones_like(folder.held_out)
        self._files: dict[Pool, Array] = {
            "train": np.flatnonzero(kept & ~folder.held_out),
            "held_out": np.flatnonzero(kept & folder.held_out),
        }
        if rule:
            self._files["unseen"] = np.flatnonzero(~kept & folder.held_out)
        self._with_labels: set[Pool] = set()
        if folder.info.unlabelled:
            self._files["labelled"] = np.flatnonzero(~folder.held_out & (folder.labels != NO_LABEL))
            self._with_labels = {"labelled", "held_out"}
        elif folder.class_sizes:
            self._with_labels = {"train", "held_out"}
        self._labels = rule.renumbered(folder.labels) if rule else folder.labels
        sizes = {pool: len(files) for pool, files in self._files.items()}
        checksums = map(bytes, folder.checksums[self._files["held_out"]])
        super().__init__(sizes, device, identities_of(checksums))
        moments = folder.moments(rule.kept if rule else None)
        self.moments = as_moments(moments, images=True).to(device)
        # Pillow and hashlib release the GIL. The threads end when this source is collected.
        self._threads = ThreadPoolExecutor(_decoders(device), "images")

    def _fetch(self, pool: Pool, rows: Tensor, size: int) -> Iterator[Samples]:
        files = self._files[pool][rows.cpu().numpy()]
        labelled = pool in self._with_labels
        batches = (files[start : start + size] for start in range(0, len(files), size))
        started = ((some, [self._threads.submit(self._read, f) for f in some]) for some in batches)
        ahead: deque[tuple[Array, list[Future[Array]]]] = deque()
        try:
            ahead.extend(itertools.islice(started, _BATCHES_AHEAD))
            while ahead:
                ahead.extend(itertools.islice(started, 1))
                some, images = ahead.popleft()
                x = self._on_device(np.stack([image.result() for image in images]))
                y = self._on_device(self._labels[some]) if labelled else None
                yield Samples(as_float(x.movedim(-1, 1).contiguous()), y)
        finally:
            for _, images in ahead:
                for image in images:
                    image.cancel()

    def _on_device(self, array: Array) -> Tensor:
        """From pinned memory, the copy does not wait for the card to finish its last step."""
        host = torch.from_numpy(array)
        if self._device.type != "cuda":
            return host.to(self._device)
        return host.pin_memory().to(self._device, non_blocking=True)

    def _read(self, file: int) -> Array:
        path = self._root / os.fsdecode(self._names[file])
        fix = "put it back, or register the folder again and submit a new sweep"
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            raise OSError(f"{path} has gone since the folder was registered; {fix}") from None
        if hashlib.sha256(content).digest() != self._folder.checksums[file].tobytes():
            raise OSError(f"{path} has changed since the folder was registered; {fix}")
        return decode(str(path), content, self._frame)


def _decoders(device: torch.device) -> int:
    """A card outruns the one core that its pack reserves, and leaves the machine's others idle."""
    spare = min(os.cpu_count() or 1, _DECODERS_FOR_A_CARD) if device.type == "cuda" else 0
    return max(2, torch.get_num_threads(), spare)
