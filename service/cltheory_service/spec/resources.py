"""Whether any node can run a spec's packs."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cltheory_core.problems import InvalidInput, Problem
from cltheory_service.cluster import Node, Resources, slots
from cltheory_service.spec.model import ResourceRequest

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


def check_memory(needed: int, pack: Resources, nodes: Sequence[Node]) -> None:
    """`needed` is the largest trial's, in bytes."""
    most = max((node.memory for node in nodes if slots([node], pack)), default=math.inf)
    if needed > (most := max(most, _LARGEST_CARD) if pack.gpu else most):
        cause = (
            f"the largest trial needs roughly {needed / (1 << 30):,.1f} GiB of memory, "
            f"and no node has more than {most / (1 << 30):,.1f}"
        )
        raise InvalidInput(
            Problem("parameters", cause, "lower N, d, or the size of the encoder or data")
        )
