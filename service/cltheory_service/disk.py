"""Room on the disk. Work stops before it runs out, so that what is running can be saved."""

import shutil
from pathlib import Path

RESERVE_BYTES = 32 << 20
FULL = "the service's disk is full; free some space, or delete a sweep"


def is_full(folder: str | Path) -> bool:
    return shutil.disk_usage(folder).free < RESERVE_BYTES
