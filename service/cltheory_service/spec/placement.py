"""Whether a sweep trains on CPUs or on GPUs, and how many of its packs share a card."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple, Self

from cltheory_core.config import TrialConfig
from cltheory_core.problems import InvalidInput, Problem, refusal
from cltheory_core.training.footprint import footprint, resident_bytes
from cltheory_service.cluster.resources import Node, Resources, slots
from cltheory_service.spec.model import ResourceRequest

_SHARES = (1, 0.5, 0.25, 0.125)
SMALL_CARD, _CONTEXT_BYTES = 16 << 30, 1 << 30  # Ray does not know a GPU's memory.
# These rates are rough. They need only tell a sweep that keeps a card busy from one that cannot.
_CORE_FLOPS, _CARD_FLOPS, _TENSOR_CORE_FLOPS = 5e10, 1e13, 1e14
_LEAST_SECONDS_ON_A_CARD = 2e-4  # Of one step of a pack, however small.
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
    steps: float = 0
    """Of a trial, on average."""
    card_flops: float = _CARD_FLOPS

    @classmethod
    def of(cls, configs: Sequence[TrialConfig], seeds: int, largest: int) -> Self:
        steps = fmean(config.training.steps for config in configs)
        flops = sum(
            footprint(c).flops / max(1, t.steps) * (t.steps + _ANALYSED_SAMPLES / t.N)
            for c, t in ((config, config.training) for config in configs)
        )
        trials, data = len(configs) * seeds, max(map(resident_bytes, configs))
        host = trials * (_SECONDS_A_TRIAL + steps * _SECONDS_A_STEP)
        plain = any(config.training.precision == "float32" for config in configs)
        rate = _CARD_FLOPS if plain else _TENSOR_CORE_FLOPS
        return cls(trials, host, seeds * flops, largest + data, steps, rate)

    def seconds(self, pack: Resources, nodes: Sequence[Node]) -> float:
        """Packs on one card take turns, so sharing it speeds up only their work on the host."""
        if not pack.gpu:
            fitting = sum(min(slots([node], pack), node.memory / self.bytes) for node in nodes)
            at_once = max(1e-3, min(self.trials, fitting))
            return (self.host_seconds + self.flops / (pack.cpu * _CORE_FLOPS)) / at_once
        packs = min(self.trials, slots(nodes, pack))
        cards = min(self.trials, slots(nodes, Resources(cpu=pack.cpu, gpu=1)))
        on_cards = self.flops / self.card_flops + packs * self.steps * _LEAST_SECONDS_ON_A_CARD
        return _SECONDS_TO_START_CUDA + max(self.host_seconds / packs, on_cards / cards)


def choose_resources(
    request: ResourceRequest,
    nodes: Sequence[Node],
    work: Workload,
    to_train: Callable[[str], float] = lambda device: 1,
) -> Resources:
    """Unless the request says, whatever should end soonest. The CPUs are always a candidate, so a
    further GPU never makes the plan slower.

    `to_train` gives the share of the trials that cannot be reused on a type of device. Raises
    `InvalidInput` if no node can meet the request.
    """
    most_gpus = max((node.gpu for node in nodes if node.cpu >= request.cpu), default=0)
    _check(request, nodes, most_gpus)
    if request.workers > 1:
        return _for_a_team(request, nodes)
    if request.gpu is not None or most_gpus < 1:
        return Resources(cpu=request.cpu, gpu=request.gpu or 0)
    least = min(1, (2 * work.bytes + _CONTEXT_BYTES) / SMALL_CARD)
    candidates = [Resources(cpu=request.cpu, gpu=s) for s in (0, *_SHARES) if not 0 < s < least]
    left = {device: to_train(device) for device in ("cpu", "cuda")}
    return min(candidates, key=lambda pack: left[pack.device] * work.seconds(pack, nodes))


def _for_a_team(request: ResourceRequest, nodes: Sequence[Node]) -> Resources:
    """Unless the request says: a card for each worker, if the cluster has any."""
    cpu, gpu = request.cpu, request.gpu
    if gpu is None:
        gpu = min(1, slots(nodes, Resources(cpu=cpu, gpu=1)))
    if gpu not in (0, 1):
        raise refusal("resources.gpu", "workers of one trial cannot share a GPU", "use 0 or 1")
    if (room := slots(nodes, Resources(cpu=cpu, gpu=gpu))) < request.workers:
        cause = f"there is room for {room} with {cpu:g} CPUs and {gpu:g} GPUs each"
        raise refusal("resources.workers", cause, f"ask for at most {room}; results do not change")
    return Resources(cpu=cpu, gpu=gpu, workers=request.workers)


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
        cause = f"a worker trains on one device, so cannot use {gpu:g} GPUs"
        fix = "use 0, 1, or a fraction from 0.01; for several GPUs, set resources.workers"
        problems.append(Problem("resources.gpu", cause, fix))
    if problems:
        raise InvalidInput(*problems)
