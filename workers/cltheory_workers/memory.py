"""A worker's memory: how many of a pack's trials fit into it, and keeping it between steps."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator, Sequence

import psutil
import torch

from cltheory_core.analysers.base import Analyser, analysis_bytes
from cltheory_core.config import TrialConfig
from cltheory_core.training.footprint import USABLE, footprint, micro_batch_within, resident_bytes
from cltheory_workers.faults import is_out_of_memory
from cltheory_workers.memory_limits import room_within_limits

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """glibc gives a step's tensors back to the kernel, and the next step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def free_bytes(device: torch.device, gpu_share: float) -> int:
    """Ray's fractions limit nothing, so a pack keeps to its share of a card by itself."""
    if device.type != "cuda":
        available, room = int(psutil.virtual_memory().available), room_within_limits()
        return available if room is None else min(available, room)
    free, total = torch.cuda.mem_get_info(device)
    return min(free, int(total * gpu_share))


def members_that_fit(config: TrialConfig, free: int, analysers: Sequence[Analyser] = ()) -> int:
    """At least one: whether that fits is found out by trying."""
    room = USABLE * free - resident_bytes(config) - analysis_bytes(analysers, config)
    return max(1, int(room / footprint(config).bytes))


@contextlib.contextmanager
def advising_on_memory(config: TrialConfig, free: int, workers: int) -> Iterator[None]:
    """An error for want of memory gets a note, with the `micro_batch` that should fit."""
    room = USABLE * free - resident_bytes(config)
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error) and (chunk := micro_batch_within(config, room, workers)):
            error.add_note(f"If it ran out in a training step, `micro_batch: {chunk}` should fit.")
        raise
