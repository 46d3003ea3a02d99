"""Grouping trials into packs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from cltheory_core.config import TrialConfig
from cltheory_core.training.footprint import footprint
from cltheory_service.cluster import Resources
from cltheory_service.spec.expansion import configuration_of

_MAX_MEMBERS = 64
_CPU_BYTES, _GPU_BYTES = 1 << 30, 64 << 30  # A worker gives back what its own card cannot hold.
_CPU_FLOPS, _GPU_FLOPS = 3e12, 3e14  # About a minute of one core, or of one whole GPU.


def pack(
    trials: Sequence[TrialConfig], resources: Resources, slots: int, *, by_configuration: bool
) -> list[list[int]]:
    """Packs that fit in memory, keep every slot busy, and end soon enough to share the cluster.

    Each lists places in `trials`. `by_configuration` makes each one configuration's seeds.
    """
    groups: dict[str, list[int]] = defaultdict(list)
    for index, trial in enumerate(trials):
        groups[configuration_of(trial) if by_configuration else trial.pack_key].append(index)
    to_fill_slots = max(1, len(trials) // slots)
    packs = []
    for group in groups.values():
        first = trials[group[0]]
        most = _by_memory(first, resources)
        if not by_configuration:
            most = min(most, to_fill_slots, _by_time(first, resources))
        count = math.ceil(len(group) / max(1, most))
        bounds = [len(group) * index // count for index in range(count + 1)]
        packs += [group[bounds[index] : bounds[index + 1]] for index in range(count)]
    return packs


def _by_memory(config: TrialConfig, resources: Resources) -> int:
    memory = resources.gpu * _GPU_BYTES or resources.cpu * _CPU_BYTES
    return int(min(_MAX_MEMBERS, memory / footprint(config).bytes))


def _by_time(config: TrialConfig, resources: Resources) -> int:
    if not config.packable("cuda" if resources.gpu else "cpu"):
        return 1
    return int((resources.gpu * _GPU_FLOPS or resources.cpu * _CPU_FLOPS) / footprint(config).flops)
