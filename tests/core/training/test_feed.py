"""A pack is augmented at once, and each member still gets what it would get alone."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from cltheory_core import InvalidInput, configure
from cltheory_core.analysers.subject import TrialSubject
from cltheory_core.augmentations.base import Augmentation
from cltheory_core.data.arrays import Arrays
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
    device = source.moments.mean.device
    batch = next(source.batches(config.training.N, stream(config.seed, "batches", device)))
    return TrialSubject(config, None, source).paired(batch, stream(config.seed, "views", device))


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


@pytest.mark.parametrize("stage", ["blur", "solarise"])
@pytest.mark.parametrize(("first", "second"), [(1, 0.1), (0, 0.2), (0.6, 0), (0, 0)])
def test_the_two_views_can_be_changed_at_different_rates(stage, first, second):
    images = np.random.default_rng(0).integers(256, size=(4000, 4, 4, 1), dtype=np.uint8)
    parameters = {"dataset": "images", "augmentation": stage, "augmentation_strength": 1, "N": 4000}
    parameters |= {f"{stage}.probability": first, f"{stage}.second_probability": second}
    parameters |= {"blur.max_sigma": 1000} if stage == "blur" else {}

    def shares(**changes):
        config = configure(parameters | changes, datasets={"images": Arrays(images, images)})
        feed = Feed([config], source := config.dataset.open(CPU))
        drawn, subject = feed.draw(), TrialSubject(config, None, source)
        pairs = subject.inputs(4000, views=2).view(4000, 2, -1).transpose(0, 1)
        for views, x in ((feed.batch(drawn).views[0], drawn.x), (pairs, subject.inputs(4000))):
            yield (views != x).flatten(2).any(dim=2).double().mean(dim=1).tolist()

    for found in shares():
        assert found == pytest.approx([first, second], abs=0.025)
    assert next(shares(augmentation_strength=0.5)) == pytest.approx(
        [first / 2, second / 2], abs=0.025
    )
    assert next(shares(anchor="clean")) == pytest.approx([0, second], abs=0.025)


def test_a_fixed_sample_is_each_seeds_own_and_is_gone_through_once_in_an_epoch():
    parameters = {"dataset.dim": 1, "N": 10, "train_size": 30, "epochs": 2}
    configs = [configure(parameters, seed=seed) for seed in (0, 1)]
    assert configs[0].training.steps == 6
    source = configs[0].dataset.open(CPU)

    def epoch(feed):
        return torch.cat([feed.draw().x[..., 0] for _ in range(3)], dim=1)

    feed = Feed(configs, source)
    first, second, aside = epoch(feed), epoch(feed), epoch(feed.aside())
    assert not first.equal(second)
    assert first.sort().values.equal(second.sort().values)
    assert len(first.unique()) == len(torch.cat([first, aside]).unique()) == 60
    assert epoch(Feed(configs[1:], source)).equal(first[1:])


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"dataset": "digits"}, "is for synthetic data"),
        ({"N": 64}, "more than the 32 training samples"),
        ({"objective": "nce"}, "one fixed batch"),
        ({"encoder": "pca_whitening"}, "solved on fresh samples"),
    ],
)
def test_a_train_size_that_cannot_apply_is_refused(parameters, words):
    with pytest.raises(InvalidInput, match=words):
        configure({"train_size": 32, "N": 8} | parameters)
