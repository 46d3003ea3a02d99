"""Room on the disk. Work stops before it runs out, so that what is running can be saved."""

import math
import shutil
from pathlib import Path

RESERVE_BYTES = 32 << 20
FULL = "the service's disk is full; free some space, or delete a sweep"


def free_bytes(*folders: Path | None) -> float:
    """On the fullest of their disks. What is no folder, or is gone, does not count."""
    present = (folder for folder in folders if folder and folder.is_dir())
    return min((shutil.disk_usage(folder).free for folder in present), default=math.inf)


def is_full(*folders: Path | None) -> bool:
    return free_bytes(*folders) < RESERVE_BYTES
