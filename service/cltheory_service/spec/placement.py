"""Whether a sweep trains on CPUs or on GPUs, and how many of its packs share a card."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from cltheory_core.config import TrialConfig
from cltheory_core.problems import InvalidInput, Problem
from cltheory_core.training.footprint import footprint, resident_bytes
from cltheory_service.cluster.resources import Node, Resources, slots
from cltheory_service.spec.model import ResourceRequest

_SHARES = (1, 0.5, 0.25, 0.125)
_SMALL_CARD, _CONTEXT_BYTES = 16 << 30, 1 << 30  # Ray does not know a GPU's memory.
# These rates are rough. They need only tell a sweep that keeps a card busy from one that cannot.
_CORE_FLOPS, _CARD_FLOPS = 5e10, 1e13
_SECONDS_A_TRIAL, _SECONDS_A_STEP, _SECONDS_TO_START_CUDA = 0.3, 5e-5, 3
_ANALYSED_SAMPLES = 10_000  # Analysing a trial takes about the arithmetic of training on so many.


class Workload(NamedTuple):
    """What a whole sweep asks of a cluster."""

    trials: int
    host_seconds: float
    """Spent in Python, whichever device does the arithmetic."""
    flops: float
    bytes: int
    """Of its largest trial, with its data."""

    @classmethod
    def of(cls, configs: Sequence[TrialConfig], seeds: int, largest: int) -> Self:
        host = flops = 0.0
        for config in configs:
            steps, n = config.training.steps, config.training.N
            host += _SECONDS_A_TRIAL + steps * _SECONDS_A_STEP
            flops += footprint(config).flops / max(1, steps) * (steps + _ANALYSED_SAMPLES / n)
        data = max(map(resident_bytes, configs), default=0)
        return cls(len(configs) * seeds, seeds * host, seeds * flops, largest + data)

    def seconds(self, pack: Resources, nodes: Sequence[Node]) -> float:
        """Packs on one card take turns, so sharing it speeds up only their work on the host."""
        at_once = max(1, min(self.trials, slots(nodes, pack)))
        if not pack.gpu:
            return (self.host_seconds + self.flops / (pack.cpu * _CORE_FLOPS)) / at_once
        cards = max(1, min(self.trials, slots(nodes, Resources(cpu=pack.cpu, gpu=1))))
        on_cards = self.flops / _CARD_FLOPS / cards
        return _SECONDS_TO_START_CUDA + max(self.host_seconds / at_once, on_cards)


def choose_resources(request: ResourceRequest, nodes: Sequence[Node], work: Workload) -> Resources:
    """Unless the request says, whatever should end soonest. The CPUs are always a candidate, so a
    further GPU never makes the plan slower. Raises `InvalidInput` if no node can meet the request.
    """
    most_gpus = max((node.gpu for node in nodes if node.cpu >= request.cpu), default=0)
    _check(request, nodes, most_gpus)
    if request.gpu is not None or most_gpus < 1:
        return Resources(cpu=request.cpu, gpu=request.gpu or 0)
    least = min(1, (2 * work.bytes + _CONTEXT_BYTES) / _SMALL_CARD)
    shares = [0, *(share for share in _SHARES if share >= least)]
    candidates = [Resources(cpu=request.cpu, gpu=share) for share in shares]
    return min(candidates, key=lambda pack: work.seconds(pack, nodes))


def _check(request: ResourceRequest, nodes: Sequence[Node], most_gpus: float) -> None:
    most_cpus, gpu = max(node.cpu for node in nodes), request.gpu or 0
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
