"""Which samples train and which are held out, so that no sample does both."""

import hashlib
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy
from numpy.typing import NDArray

from cltheory_core.problems import refusal

Array: TypeAlias = NDArray[Any]

NO_LABEL = -1
MOST_PAIRS_OF_A_SAMPLE = 32
_LEAST_IN_A_SPLIT = 2


class Division(NamedTuple):
    """Two masks over the samples. The notes account for any sample that is in neither."""

    train: Array
    held_out: Array
    notes: list[str]
    repeats: int

    def check(self) -> None:
        why = f", since {self.repeats:,} samples repeat others" if self.repeats else ""
        check_split_sizes("file", int(self.train.sum()), int(self.held_out.sum()), why)


def divide(identities: Array, labels: Array | None, chosen: Array | None) -> Division:
    """Equal samples have one identity. `chosen` marks those that the user holds out.

    Without a choice, a fifth of the distinct labelled samples is held out, each with its copies.
    """
    count, notes = len(identities), list[str]()
    classes = labels is not None and labels.dtype.kind == "i"
    labelled = labels != NO_LABEL if classes else np.ones(count, bool)
    chosen = np.zeros(count, bool) if chosen is None else chosen
    if unscored := int((chosen & ~labelled).sum()):
        notes.append(f"{unscored:,} held-out samples have no label, so were left out.")
    if not (held_out := chosen & labelled).any():
        distinct = np.unique(identities[labelled])
        held_out = labelled & np.isin(identities, distinct[held_out_fifth(len(distinct))])
        notes.append("A fixed pseudo-random fifth of the samples is held out.")
    train = ~chosen & ~np.isin(identities, identities[held_out])
    if repeats := count - len(np.unique(identities)):
        notes.append(
            f"{repeats:,} of the {count:,} samples repeat an earlier one. "
            "No held-out sample has a copy in training."
        )
    if copies := int((~chosen & ~held_out & ~train).sum()):
        notes.append(f"{copies:,} copies of held-out samples were left out of training.")
    if unlabelled := int((train & ~labelled).sum()):
        notes.append(f"{unlabelled:,} samples have no label. They train, and no probe reads them.")
    return Division(train, held_out, notes, repeats)


def digest_of_sample(sample: Array) -> bytes:
    return hashlib.sha256((sample + 0).tobytes()).digest()  # Adding 0 turns -0.0 into 0.0.


def identities_of(keys: Iterable[Hashable]) -> Array:
    """Equal keys get equal numbers, from 0 in the order in which they first appear."""
    seen: dict[Hashable, int] = {}
    return np.fromiter((seen.setdefault(key, len(seen)) for key in keys), np.int64)


def sample_identities(x: Array) -> Array:
    return identities_of(map(digest_of_sample, x))


def pair_identities(first: Array, second: Array) -> Array:
    """Pairs that share a side have one identity, unless that side is so common as to be a class."""
    sides = [sample_identities(side) for side in (first, second)]
    links = [(identities_of(zip(*sides, strict=True)), len(first))]
    links += [(side, MOST_PAIRS_OF_A_SAMPLE) for side in sides]
    rows, earliest = [], []
    for equal, most in links:
        _, firsts, counts = np.unique(equal, return_index=True, return_counts=True)
        rows.append(linked := np.flatnonzero(counts[equal] <= most))
        earliest.append(firsts[equal[linked]])
    edges = np.concatenate(rows), np.concatenate(earliest)
    graph = scipy.sparse.coo_array((np.ones(len(edges[0])), edges), shape=(len(first),) * 2)
    identities: Array = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    return identities


def check_split_sizes(field: str, train: int, held_out: int, why: str = "") -> None:
    if min(train, held_out) < _LEAST_IN_A_SPLIT:
        cause = f"leaves {train} training and {held_out} held-out samples{why}"
        raise refusal(field, cause, f"give each split at least {_LEAST_IN_A_SPLIT} of its own")


def fixed_order(count: int) -> NDArray[np.int64]:
    """A pseudo-random order of the rows, so that a sorted file splits fairly too."""
    # NumPy promises that this legacy generator's stream never changes.
    return np.random.RandomState(0).permutation(count)


def held_out_fifth(count: int) -> NDArray[np.bool_]:
    return fixed_order(count) < count // 5
