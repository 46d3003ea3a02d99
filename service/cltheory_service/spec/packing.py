"""Grouping trials into packs, and whether any node can run them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from cltheory_core.analysers.base import Analyser
from cltheory_core.config import TrialConfig
from cltheory_core.configuration.analysers import suited
from cltheory_core.problems import InvalidInput, Problem, refusal
from cltheory_core.training.footprint import footprint
from cltheory_service.cluster.resources import Node, Resources, slots
from cltheory_service.spec.expansion import configuration_of
from cltheory_service.spec.model import ResourceRequest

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


_LARGEST_CARD = 256 << 30  # Ray does not know a GPU's memory.


def choose_resources(request: ResourceRequest, nodes: Sequence[Node]) -> Resources:
    most_cpus = max(node.cpu for node in nodes)
    most_gpus = max((node.gpu for node in nodes if node.cpu >= request.cpu), default=0)
    gpu = min(1, most_gpus) if request.gpu is None else request.gpu
    problems = []
    if request.cpu > most_cpus:
        cause = f"no node has {request.cpu:g} CPUs"
        problems.append(Problem("resources.cpu", cause, f"ask for at most {most_cpus:g}"))
    elif request.cpu > 1 and request.cpu % 1:
        problems.append(Problem("resources.cpu", "is above 1", "use a whole number"))
    if gpu and not most_gpus:
        cause = "no node has a GPU" + (" and that many CPUs" if any(n.gpu for n in nodes) else "")
        problems.append(Problem("resources.gpu", cause, "set it to 0, or leave it out"))
    elif gpu > 1 or 0 < gpu < 0.01:
        cause = f"a pack trains on one device, so cannot use {gpu:g} GPUs"
        problems.append(Problem("resources.gpu", cause, "use 0, 1, or a fraction from 0.01"))
    if problems:
        raise InvalidInput(*problems)
    return Resources(cpu=request.cpu, gpu=gpu)


class Need(NamedTuple):
    bytes: int
    field: str
    """What takes most of them."""


def need_of(analysers: Sequence[Analyser], config: TrialConfig, members: int = 1) -> Need:
    """The memory of a pack of so many such trials. With none, that of analysing stored weights."""
    training = members * footprint(config).bytes
    peaks = ((a.peak_bytes(config), f"analysers.{a.name}") for a in suited([*analysers], config))
    peak, field = max(peaks, default=(0, ""))
    return Need(training + peak, field if peak > training else "parameters")


def check_memory(need: Need, pack: Resources, nodes: Sequence[Node]) -> None:
    """`need` is the largest trial's."""
    most = max((node.memory for node in nodes if slots([node], pack)), default=math.inf)
    if need.bytes > (most := max(most, _LARGEST_CARD) if pack.gpu else most):
        cause = (
            f"the largest trial needs roughly {need.bytes / (1 << 30):,.1f} GiB of memory, "
            f"and no node has more than {most / (1 << 30):,.1f}"
        )
        own = need.field == "parameters"
        fix = "lower N, d, or the size of the encoder or data" if own else "lower its samples, or d"
        raise refusal(need.field, cause, fix)
