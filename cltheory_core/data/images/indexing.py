"""Checking and recording every image of a folder, which may be far larger than memory."""

import hashlib
import os
from collections.abc import Iterator
from itertools import compress
from pathlib import Path

import numpy as np

from cltheory_core.data.arrays import Array
from cltheory_core.data.folder import ImageFolder
from cltheory_core.data.images.checking import Progress, choose_frame, for_each
from cltheory_core.data.images.decoding import decode
from cltheory_core.data.images.layout import arrange, is_litter
from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.data.splitting import NO_LABEL, digest_of_sample, divide, identities_of
from cltheory_core.problems import refusal


def index_folder(root: Path, options: ReadingOptions, progress: Progress) -> ImageFolder:
    def check(name: str) -> tuple[bytes, bytes, Array]:
        image = decode(name, content := (root / name).read_bytes(), frame)
        return hashlib.sha256(content).digest(), digest_of_sample(image), _means(image)

    paths: list[str] = []
    for path in _walk(root, "", ()):
        if not len(paths) % 1000:
            progress("listing", len(paths), 0)
        paths.append(path)
    layout = arrange(paths, lambda name: (root / name).read_bytes(), options)
    files, labels = layout.files, layout.labels
    frame, notes = choose_frame(
        files, lambda name: (root / name).open("rb"), options.image_size, progress
    )
    checksums, pixels, means = zip(*for_each(check, files, "decoding", progress), strict=True)
    (division := divide(identities_of(pixels), labels, layout.held_out)).check()
    unlabelled = NO_LABEL in labels[division.train]
    sums = np.zeros(((len(layout.class_names) or 1) + unlabelled, 2, frame.channels))
    np.add.at(sums, labels[division.train], np.array(means)[division.train])
    kept = division.train | division.held_out
    return ImageFolder(
        places=(root,),
        files=np.frombuffer(b"\0".join(map(os.fsencode, compress(files, kept))), np.uint8),
        checksums=np.frombuffer(b"".join(checksums), np.uint8).reshape(-1, 32)[kept],
        labels=labels[kept],
        held_out=division.held_out[kept],
        frame=np.array(frame, np.int64),
        sums=sums,
        class_names=tuple(layout.class_names),
        notes=(*layout.notes, *notes, *division.notes),
    )


def _walk(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
    """Links are followed, since subsets of a large data set are often made of them."""
    if (real := folder.resolve()) in above:
        raise refusal(prefix, "is a link to a folder that holds it", "remove it")
    try:
        entries = [entry for entry in os.scandir(folder) if not is_litter(entry.name)]
    except OSError as error:
        cause = f"cannot be listed ({error.strerror})"
        raise refusal(prefix or "path", cause, "make it readable") from error
    for entry in entries:
        path = prefix + entry.name
        if (shown := os.fsencode(path).decode(errors="replace")) != path:
            raise refusal(shown, "has a name that is not UTF-8", "rename it")
        if entry.is_dir():
            yield from _walk(Path(entry.path), f"{path}/", (*above, real))
        elif entry.is_file():
            yield path
        else:
            raise refusal(path, "is a broken link, or no ordinary file", "mend or remove it")


def _means(pixels: Array) -> Array:
    """Each channel's mean and mean square. Sums of whole numbers are the same on any machine."""
    top = 255 if pixels.dtype == np.uint8 else 65535
    levels = pixels if pixels.dtype == np.uint8 else np.rint(pixels * top)
    channels = levels.reshape(-1, pixels.shape[-1]).T.astype(np.int64, order="C")
    sums = np.stack([channels.sum(axis=1) / top, np.square(channels).sum(axis=1) / top**2])
    means: Array = sums / channels.shape[1]
    return means
