"""How many of a pack's trials fit into the memory that is free now."""

from __future__ import annotations

import math

import psutil
import torch

from cltheory_core.config import TrialConfig
from cltheory_core.training.footprint import footprint

_USABLE = 0.8  # The estimate is rough, and analysers need room too.


def free_bytes(device: torch.device, gpu_share: float) -> int:
    """Ray's fractions limit nothing, so a pack keeps to its share of a card by itself."""
    if device.type != "cuda":
        return int(psutil.virtual_memory().available)
    free, total = torch.cuda.mem_get_info(device)
    return min(free, int(total * gpu_share))


def members_that_fit(config: TrialConfig, free: int) -> int:
    """At least one: whether that fits is found out by trying."""
    data = config.dataset.info
    held = 0 if data.streamed else (data.train_size or 0) + (data.held_out_size or 0)
    resident = 4 * math.prod(data.shape) * held
    return max(1, int((_USABLE * free - resident) / footprint(config).bytes))
