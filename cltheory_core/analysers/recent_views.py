"""Evaluation samples of a synthetic law, kept because drawing them costs more than embedding them.

A control and its result see the same ones, and so do a seed's trials at every d and N.
"""

from __future__ import annotations

import threading
from collections.abc import Hashable, Iterator

from cltheory_core.data.base import Samples

_MOST_VALUES = 1 << 26  # 256 MiB: eight seeds at the default sizes.
_kept: dict[Hashable, tuple[int, list[Samples]]] = {}
_keeping = threading.Lock()


def remembered(key: Hashable, values: int, chunks: Iterator[Samples]) -> Iterator[Samples]:
    """`chunks`, which hold this many values, and are drawn only if no earlier ones had this key."""
    if values > _MOST_VALUES // 2:
        return chunks
    with _keeping:
        drawn = _kept.pop(key)[1] if key in _kept else list(chunks)
        _kept[key] = values, drawn
        while sum(size for size, _ in _kept.values()) > _MOST_VALUES:
            del _kept[next(iter(_kept))]
    # Copies, because a plug-in's network may change its input in place.
    return (Samples(x.clone(), y) for x, y in drawn)
