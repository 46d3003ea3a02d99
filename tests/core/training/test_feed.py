"""A pack is augmented at once, and each member still gets what it would get alone."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from cltheory_core import configure
from cltheory_core.augmentations.base import Augmentation, Pipeline, as_pairs, to_augment
from cltheory_core.plugins.package import Package
from cltheory_core.streams import stream
from cltheory_core.training.feed import Feed
from cltheory_core.training.trainer import PackTrainer
from tests.core.devices import DEVICES, TRIALS, UPLOADS, label

CPU = torch.device("cpu")
MEMBERS = [(0, 0.3), (1, 0.3), (0, 1), (0, 0.3), (2, 0), (1, 0.65)]
AUGMENTED = [t for t in TRIALS if {"augmentation", "anchor", "gaussian_channel.scales"} & {*t}]


def members(parameters):
    return [
        configure(parameters | {"N": 12, "augmentation_strength": s}, seed=seed, datasets=UPLOADS)
        for seed, s in MEMBERS
    ]


def by_hand(config, source):
    """One trial's first views, from its own streams and a plain float."""
    device, strength = source.moments.mean.device, config.training.augmentation_strength
    batch = next(source.batches(config.training.N, stream(config.seed, "batches", device)))
    originals = to_augment(batch, config.training.anchor)
    pipeline, generator = (
        Pipeline(config.augmentations, source),
        stream(config.seed, "views", device),
    )
    return as_pairs(batch.x, pipeline.view(originals, strength, generator))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("parameters", AUGMENTED, ids=label)
def test_each_member_gets_the_views_of_its_own_seed_and_strength(parameters, device):
    configs = members(parameters)
    source = configs[0].dataset.open(torch.device(device))
    for config, views in zip(configs, Feed(configs, source).next().views, strict=True):
        slack = 2e-6 if config.training.augmentation_strength else 0
        torch.testing.assert_close(views, by_hand(config, source), rtol=0, atol=slack)


class MixUp(Augmentation):
    name = "mix_up"
    provider = Package("theirs", "1")

    def draw(self, shape, generator):
        return torch.rand(shape[0], 1, generator=generator)

    def apply(self, x, draws, strength, moments):
        assert type(strength) is float
        return x.lerp(x.roll(1, dims=0), strength * draws)


def test_a_plug_in_gets_one_trials_rows_and_a_float():
    configs = [replace(config, augmentations=(MixUp(),)) for config in members({})]
    source = configs[0].dataset.open(CPU)
    for config, views in zip(configs, Feed(configs, source).next().views, strict=True):
        assert torch.equal(views, by_hand(config, source))


class Count(TorchDispatchMode):
    operations = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.operations += 1
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("objective", ["infonce", "byol"])
def test_a_member_that_shares_nothing_adds_at_most_15_operations_to_a_step(objective):
    def operations(size):
        trial = {"dataset": "photos", "objective": objective, "cnn.width": 2, "N": 8}
        trial |= {"augmentation": "crop+flip+colour_jitter+grey+blur", "weight_decay": 0.1}
        own = (
            {"augmentation_strength": 1 / row, "learning_rate": 0.01 / row} for row in range(1, 9)
        )
        configs = [configure(trial | next(own), seed=s, datasets=UPLOADS) for s in range(size)]
        trainer = PackTrainer(configs, [], CPU)
        trainer._update()
        with Count() as count:
            trainer._update()
        return count.operations

    assert 0 < (operations(6) - operations(2)) / 4 <= 15
