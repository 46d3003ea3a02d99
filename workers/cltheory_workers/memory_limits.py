"""The limits that a container or a Slurm job sets on memory. Importing this needs no torch."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

import psutil

from cltheory_workers.allocation import allocation, bytes_in_use

_FILES = {
    "": ("memory.max", "anon"),
    "memory": ("memory.limit_in_bytes", "total_rss"),
}
"""In versions 2 and 1 of control groups: the limit, and the statistic of what is in use."""


def room_within_limits(root: Path = Path("/")) -> int | None:
    """Bytes left under the tightest limit on this process. None if only the machine limits it."""
    rooms, job = [*_rooms(root)], allocation()
    # Where a control group holds the job to its memory, that also counts its use exactly.
    if job and job.memory and min(rooms, default=math.inf) > job.memory:
        rooms.append(max(0, job.memory - bytes_in_use()))
    return min(rooms, default=None)


def _rooms(root: Path) -> Iterator[int]:
    """A group's limit holds for all the groups within it."""
    with contextlib.suppress(FileNotFoundError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller in _FILES:
                own = Path(group.lstrip("/"))
                for folder in (own, *own.parents):
                    yield from _room(root / "sys/fs/cgroup" / controller / folder, controller)


def _room(folder: Path, controller: str) -> Iterator[int]:
    limit_file, key = _FILES[controller]
    with contextlib.suppress(OSError, ValueError):  # No limit is written as `max`.
        if (limit := int((folder / limit_file).read_text())) < psutil.virtual_memory().total:
            usage = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            yield max(0, limit - int(usage.get(key, 0)))
