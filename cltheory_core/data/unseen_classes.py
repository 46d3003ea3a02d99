"""Keeping some classes out of a data set, to serve as outliers."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from cltheory_core.data.arrays import Array, ClassSizes
from cltheory_core.data.base import DataInfo
from cltheory_core.data.splitting import check_split_sizes
from cltheory_core.problems import refusal

_FIELD = "unseen_classes"


@dataclass(frozen=True)
class Withholding:
    """The classes that stay are numbered from 0 again, in their old order."""

    kept: tuple[int, ...]
    train_size: int
    held_out_size: int

    def info(self, whole: DataInfo) -> DataInfo:
        """The digest stays that of the whole content, by which it is stored."""
        return replace(
            whole,
            classes=len(self.kept),
            train_size=self.train_size,
            held_out_size=self.held_out_size,
        )

    def keeps(self, y: Array) -> Array:
        return np.isin(y, self.kept)

    def renumbered(self, y: Array) -> Array:
        """Of labels that are all kept."""
        return np.searchsorted(self.kept, y).astype(np.int64)


@functools.lru_cache(maxsize=1024)
def withhold(written: str, sizes: ClassSizes, label: str) -> Withholding:
    """`written` is as in `9`, `8+9` or `1-9`. `label` names the data set."""
    count, unseen = len(sizes.train), set[int]()
    for term in written.split("+"):
        first, _, last = term.partition("-")
        low, high = int(first), int(last or first)
        if low > high:
            raise refusal(_FIELD, f"{term} runs backwards", f"write {high}-{low}")
        if high >= count:
            raise refusal(_FIELD, f"{label} has no class {high}", f"use 0 to {count - 1}")
        unseen.update(range(low, high + 1))
    if not (kept := tuple(number for number in range(count) if number not in unseen)):
        raise refusal(_FIELD, f"{written} is every class of {label}", "leave one to train on")
    train, held_out = (sum(split[number] for number in kept) for split in sizes)
    check_split_sizes(_FIELD, train, held_out)
    if sum(sizes.held_out) - held_out < 2:
        cause = f"{label} has fewer than two held-out samples of class {written}"
        raise refusal(_FIELD, cause, "withhold a class that has more")
    return Withholding(kept, train, held_out)
