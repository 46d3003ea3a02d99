"""Grouping trials into packs."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence

from cltheory_core.config import TrialConfig
from cltheory_core.training.footprint import footprint
from cltheory_service.cluster import Resources

_MAX_MEMBERS = 64
_CPU_BYTES, _GPU_BYTES = 1 << 30, 4 << 30
_CPU_FLOPS, _GPU_FLOPS = 3e12, 3e14  # About a minute of one core, or of one whole GPU.


def pack(
    cells: Sequence[TrialConfig], seeds: Sequence[int], resources: Resources, slots: int
) -> list[list[TrialConfig]]:
    """Packs that fit in memory, keep every slot busy, and end soon enough to share the cluster."""
    groups: dict[str, list[TrialConfig]] = defaultdict(list)
    for cell in cells:
        groups[cell.pack_key].append(cell)
    to_fill_slots = max(1, len(cells) * len(seeds) // slots)
    packs = []
    for group in groups.values():
        # Seed by seed, because trials of one seed share their draws.
        trials = [dataclasses.replace(cell, seed=seed) for seed in seeds for cell in group]
        count = math.ceil(len(trials) / min(to_fill_slots, _capacity(group[0], resources)))
        bounds = [len(trials) * index // count for index in range(count + 1)]
        packs += [trials[bounds[index] : bounds[index + 1]] for index in range(count)]
    return packs


def _capacity(config: TrialConfig, resources: Resources) -> int:
    if not config.packable("cuda" if resources.gpu else "cpu"):
        return 1
    memory = resources.gpu * _GPU_BYTES or resources.cpu * _CPU_BYTES
    work = resources.gpu * _GPU_FLOPS or resources.cpu * _CPU_FLOPS
    cost = footprint(config)
    return max(1, int(min(_MAX_MEMBERS, memory / cost.bytes, work / cost.flops)))
