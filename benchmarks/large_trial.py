"""A worker's steps per second on one ResNet-18, against a bare loop on the same batches."""

import copy
import tempfile
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from benchmarks.findings import Finding, at_least
from benchmarks.images import cifar_like
from benchmarks.packing import DEVICE, clock
from benchmarks.reference import CPUS
from cltheory_core import configure
from cltheory_core.config import TrialConfig
from cltheory_core.training.feed import Feed
from cltheory_core.training.learners import build_learner
from cltheory_core.training.member import float32_convolutions
from cltheory_workers.messages import PackJob, TrialJob
from cltheory_workers.storage import open_storage
from cltheory_workers.training import Training

ROUNDS, TEMPERATURE = 4, 0.5
TRIAL = {
    "objective": "infonce",
    "temperature": TEMPERATURE,
    "dataset": "images",
    "augmentation": "crop+flip+colour_jitter+grey",
    "encoder": "resnet18",
    "d": 128,
    "N": 256,
    "steps": 10_000,
    "log_points": 10_000,
}


def against_a_bare_loop() -> Iterator[Finding]:
    """We also augment, log curves and save checkpoints. The bare loop is handed its batches."""
    torch.set_num_threads(CPUS)
    config = configure(TRIAL, datasets={"images": cifar_like()})
    source = config.dataset.open(DEVICE)
    feed, network = Feed([config], source), build_learner(config, source.moments).network
    bare = nn.Sequential(*copy.deepcopy([network.standardise, network.backbone, network.projector]))
    optimiser = torch.optim.Adam(bare.parameters(), config.training.learning_rate, fused=True)
    with tempfile.TemporaryDirectory() as storage:
        reports = Training(_job(config, storage), [config], [], DEVICE, []).run(lambda: False)
        step, rounds = 0, []
        while (
            len(rounds) <= ROUNDS
        ):  # In turns, so that a change in the machine's speed meets both.
            began = clock()
            (news,) = next(reports).updates
            ours = clock() - began
            if batches := [feed.next()[0].views for _ in range(news.step - step)]:
                began = clock()
                losses = [_bare_step(bare, optimiser, views) for views in batches]
                rounds.append((len(batches), ours, clock() - began))
                step = news.step
    steps, ours, theirs = map(sum, zip(*rounds[1:], strict=True))  # The first warms up.
    figures = f"{steps / ours:.4g} against {steps / theirs:.4g}, on {DEVICE.type}"
    yield at_least("ResNet-18, N = 256: steps a second", theirs / ours, 0.95, figures)
    loss = [m.value for m in news.measurements if m.metric == "train.loss"][-1]
    yield Finding(f"its loss at step {step}", f"{loss:.4f} against the loop's {losses[-1]:.4f}")


def _bare_step(network: nn.Module, optimiser: torch.optim.Optimizer, views: Tensor) -> Tensor:
    with float32_convolutions():
        u, v = normalize(network(views.flatten(0, 1)), dim=-1).chunk(2)
        loss = cross_entropy(u @ v.T / TEMPERATURE, torch.arange(len(u), device=u.device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return loss.detach()


def _job(config: TrialConfig, storage: str) -> PackJob:
    open_storage(storage).mark()
    trial = TrialJob(
        id="large", attempt=1, seed=0, parameters=config.parameters, fingerprint=config.fingerprint
    )
    return PackJob(
        sweep_id="large",
        number=0,
        label="",
        trials=[trial],
        analysers={},
        user_data=None,
        storage=storage,
        threads=CPUS,
    )
