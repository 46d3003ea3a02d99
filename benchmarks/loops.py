"""Timing training steps: the trainer's, and those of a bare PyTorch loop."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.functional import cross_entropy, normalize

from cltheory_core.config import TrialConfig
from cltheory_core.objectives.base import LOSS
from cltheory_core.precision import arithmetic, sound_convolutions
from cltheory_core.training.feed import Feed
from cltheory_core.training.learners import build_learner
from cltheory_core.training.trainer import PackTrainer, logged_steps

TEMPERATURE = 0.5
IMAGES = {"dataset": "images", "augmentation": "crop+flip+colour_jitter+grey", "d": 128, "N": 256}
RESNET = IMAGES | {"encoder": "resnet18", "objective": "infonce", "temperature": TEMPERATURE}


class Stretch(NamedTuple):
    """Some steps in a row, and their mean loss."""

    seconds: float
    loss: float


def trainer_loop(
    configs: Sequence[TrialConfig], device: torch.device, *, capture: bool = False
) -> Iterator[Stretch]:
    """One pack, from each logged point to the next. The loss is its first member's."""
    trainer, training = PackTrainer(configs, [], device, capture=capture), configs[0].training
    work = trainer.run()
    for stop in logged_steps(training.steps, training.log_points):
        list(trainer.watch())  # The test of convergence is no part of a step's cost.
        began = _clock(device)
        while trainer.step < stop:
            next(work)
        seconds = _clock(device) - began
        if errors := [member.error for member in trainer.members if member.error]:
            raise RuntimeError(f"a trial diverged: {errors[0]}")
        losses = [m.value for m in trainer.members[0].measurements if m.metric == LOSS.name]
        yield Stretch(seconds, losses[-1])


def bare_loop(config: TrialConfig, device: torch.device, steps: int) -> Iterator[Stretch]:
    """InfoNCE from the trial's own weights, `steps` at a time, with its batches made beforehand."""
    source, training = config.dataset.open(device), config.training
    feed, start = Feed([config], source), build_learner(config, source.moments).network
    network = nn.Sequential(start.standardise, start.backbone, start.projector)
    if device.type == "cuda" and training.precision != "float32":
        network.to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(network.parameters(), training.learning_rate, fused=True)
    partners, mixed = torch.arange(training.N, device=device), training.precision == "bfloat16"
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=mixed)
    while True:
        batches = [feed.next().row(0).views.flatten(0, 1) for _ in range(steps)]
        began, losses = _clock(device), []
        with arithmetic(training.precision):
            if training.precision != "float32":  # At its quickest, whether or not it repeats.
                torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = False, True
            for views in batches:
                with autocast, sound_convolutions(device.type):
                    z = network(views)
                u, v = normalize(z.float(), dim=-1).chunk(2)
                loss = cross_entropy(u @ v.T / TEMPERATURE, partners)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                losses.append(loss.detach())
        yield Stretch(_clock(device) - began, float(torch.stack(losses).mean()))


def _clock(device: torch.device) -> float:
    """The time, once the device has done all that it was given."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()
