"""Grouping trials into packs, and whether any node can run them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cltheory_core.analysers.base import Analyser
from cltheory_core.config import TrialConfig
from cltheory_core.configuration.analysers import suited
from cltheory_core.problems import refusal
from cltheory_core.training.footprint import USABLE, footprint, micro_batch_within
from cltheory_service.cluster.resources import Node, Resources, slots
from cltheory_service.spec.expansion import configuration_of
from cltheory_service.spec.placement import SMALL_CARD

_MAX_MEMBERS = 64
_CPU_BYTES, _GPU_BYTES = 1 << 30, 64 << 30  # A worker gives back what its own card cannot hold.
_LARGEST_CARD = 256 << 30  # Ray does not know a GPU's memory.
_CPU_FLOPS, _GPU_FLOPS = 3e12, 3e14  # About a minute of one core, or of one whole GPU.


def pack(
    trials: Sequence[TrialConfig],
    analysers: Sequence[Iterable[str]],
    resources: Resources,
    slots: int,
    *,
    by_configuration: bool,
) -> list[list[int]]:
    """Packs that fit in memory, keep every slot busy, and end soon enough to share the cluster.

    Each lists places in `trials`. `by_configuration` makes each one configuration's seeds.
    A pack's trials have the same `analysers`.
    """
    groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, (trial, names) in enumerate(zip(trials, analysers, strict=True)):
        key = configuration_of(trial) if by_configuration else trial.pack_key
        groups[key, *names].append(index)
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
    return [sorted(members, key=lambda index: trials[index].place_in_pack) for members in packs]


def _by_memory(config: TrialConfig, resources: Resources) -> int:
    memory = resources.gpu * _GPU_BYTES or resources.cpu * _CPU_BYTES
    return int(min(_MAX_MEMBERS, memory / footprint(config, resources.workers).bytes))


def _by_time(config: TrialConfig, resources: Resources) -> int:
    if resources.workers > 1 or not config.packable(resources.device):
        return 1
    return int((resources.gpu * _GPU_FLOPS or resources.cpu * _CPU_FLOPS) / footprint(config).flops)


class Need(NamedTuple):
    bytes: int
    field: str
    """What takes most of them."""
    config: TrialConfig
    of_analysis: int


def need_of(
    analysers: Sequence[Analyser], config: TrialConfig, members: int = 1, workers: int = 1
) -> Need:
    """A worker's memory for so many such trials. With none, that of analysing stored weights."""
    training = members * footprint(config, workers).bytes
    peaks = ((a.peak_bytes(config), f"analysers.{a.name}") for a in suited([*analysers], config))
    peak, field = max(peaks, default=(0, ""))
    return Need(training + peak, field if peak > training else "parameters", config, peak)


def check_memory(need: Need, pack: Resources, nodes: Sequence[Node]) -> None:
    """`need` is the largest trial's."""
    # Workers on one node share its memory.
    places = ((node, min(slots([node], pack.each), pack.workers)) for node in nodes)
    shares = sorted(node.memory / count for node, room in places for count in range(1, room + 1))
    most = shares[-pack.workers] if len(shares) >= pack.workers else math.inf
    if need.bytes > (most := max(most, _LARGEST_CARD) if pack.gpu else most):
        each = f" for each of {pack.workers} workers" if pack.workers > 1 else ""
        cause = (
            f"the largest trial needs roughly {need.bytes / (1 << 30):,.1f} GiB of memory, "
            f"and no node has more than {most / (1 << 30):,.1f}{each}"
        )
        own = need.field == "parameters"
        fix = "lower N, d, or the size of the encoder or data" if own else "lower its samples, or d"
        raise refusal(need.field, cause, _chunks_for(need, pack, most) + fix if own else fix)


def _chunks_for(need: Need, pack: Resources, most: float) -> str:
    """The advice of a `micro_batch`, if one would do. It leaves some memory spare if it can."""
    config, memory = need.config, SMALL_CARD if pack.gpu else most
    for share in (USABLE, 1):
        if chunk := micro_batch_within(config, share * memory - need.of_analysis, pack.workers):
            fits = f"fits a GPU of {SMALL_CARD >> 30} GiB" if pack.gpu else "fits"
            but = ", though BatchNorm then sees each chunk alone" * config.has_batch_norm
            return f"set micro_batch: {chunk}, which {fits} and keeps the loss of all N{but}; or "
    return ""
