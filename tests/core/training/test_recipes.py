"""What a published recipe asks of training: optimisers, schedules, epochs, projectors, ResNets."""

import copy

import pytest
import safetensors.torch
import torch
import torchvision
from torch.optim import lr_scheduler

from cltheory_core import InvalidInput, configure, train
from cltheory_core.configuration.warnings import cautions
from cltheory_core.encoders.projector import build_network
from cltheory_core.training.feed import Feed
from cltheory_core.training.optimiser import share_of_peak
from cltheory_core.training.trainer import PackTrainer
from cltheory_core.training.weights import load_network, weights_file
from cltheory_core.training_options import Training
from tests.core.devices import UPLOADS, label
from tests.draws import seeded

SMALL = {"dataset.dim": 8, "mlp.width": 16, "d": 4, "N": 16, "steps": 10}
PHOTOS = {"dataset": "photos", "d": 4, "N": 16, "steps": 3, "cnn.width": 2}
CPU = torch.device("cpu")


class LiteralLars(torch.optim.Optimizer):
    def __init__(self, weights, lr):
        super().__init__(weights, {"lr": lr})

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for weight in group["params"]:
            change = weight.grad
            if weight.ndim > 1:
                change = change + 0.1 * weight
                change = change * 0.001 * weight.norm() / change.norm()
            self.state[weight]["v"] = 0.8 * self.state[weight].get("v", 0) + change
            weight -= group["lr"] * self.state[weight]["v"]


OPTIMISERS = {
    "adam": (0.01, lambda w, lr: torch.optim.Adam(w, lr, (0.8, 0.999), weight_decay=0.1)),
    "adamw": (0.01, lambda w, lr: torch.optim.AdamW(w, lr, (0.8, 0.999), weight_decay=0.1)),
    "sgd": (0.05, lambda w, lr: torch.optim.SGD(w, lr, 0.8, weight_decay=0.1, nesterov=True)),
    "lars": (0.5, LiteralLars),
}


@pytest.mark.parametrize("name", OPTIMISERS)
def test_each_member_of_a_pack_moves_as_in_a_plain_loop_with_torchs_schedulers(name):
    rate, build = OPTIMISERS[name]
    recipe = {"optimiser": name, "learning_rate": rate, "momentum": 0.8, "weight_decay": 0.1}
    recipe |= {"warmup": 0.3, "schedule": "cosine", "nesterov": name == "sgd"}
    configs = [configure(SMALL | recipe, seed=seed) for seed in (0, 1)]
    trainer = PackTrainer(configs, [], CPU)
    learner = copy.deepcopy(PackTrainer(configs[1:], [], CPU).members[0].learner)
    matrices, others = ([w for w in learner.parameters() if (w.ndim > 1) == m] for m in (1, 0))
    groups = [{"params": matrices}, {"params": others, "weight_decay": 0}]
    optimiser = build(learner.parameters() if name == "lars" else groups, rate)
    stages = [
        lr_scheduler.LinearLR(optimiser, 1 / 3, total_iters=2),
        lr_scheduler.CosineAnnealingLR(optimiser, 7),
    ]
    schedule = lr_scheduler.SequentialLR(optimiser, stages, [3])
    feed = Feed(configs[1:], configs[1].dataset.open(CPU))
    for _ in range(10):
        optimiser.zero_grad()
        learner(feed.next().row(0))["train.loss"].backward()
        optimiser.step()
        schedule.step()
    list(trainer.run())
    states = trainer.members[1].learner.state_dict(), learner.state_dict()
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("name", ["sgd", "lars"])
def test_a_diverged_member_leaves_the_others_untouched(name):
    healthy, doomed = (configure(SMALL | {"optimiser": name, "temperature": t}) for t in (1, 1e-45))
    beside, sick = train([healthy, doomed], analysers={})
    assert sick.state == "diverged"
    assert beside.measurements == train([healthy, healthy], analysers={})[0].measurements


def test_a_warm_up_may_take_every_step():
    training = Training(steps=4, warmup=1, schedule="cosine")
    assert [share_of_peak(step, training) for step in range(4)] == [0.25, 0.5, 0.75, 1]


def test_epochs_are_steps_and_train_alike():
    by_epochs = configure({"dataset": "digits", "N": 100, "epochs": 2.5})
    assert by_epochs.parameters["steps"] == 36  # 2.5 times 1,438 samples.
    by_steps = configure({"dataset": "digits", "N": 100, "steps": 36})
    by_samples = configure({"dataset": "digits", "N": 100, "samples": 3595})
    assert by_epochs.fingerprint == by_steps.fingerprint == by_samples.fingerprint
    assert configure(by_epochs.parameters).parameters == by_epochs.parameters


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"dataset": "digits", "epochs": 1, "samples": 9}, "only one of the two"),
        ({"samples": 1280, "steps": 9}, "1,280 are 10 steps here"),
        ({"epochs": 1}, "never repeats a sample"),
        ({"dataset": "digits", "epochs": 1, "steps": 400}, "only one of the two"),
        ({"nesterov": True}, "nesterov: is not used"),
        ({"projector_width": 8}, "projector_width: is not used"),
        ({"dataset": "digits", "projector": "none"}, "use d: 128"),
        ({"encoder": "resnet18"}, "needs images"),
    ],
)
def test_a_recipe_that_cannot_be_followed_is_refused(parameters, words):
    with pytest.raises(InvalidInput, match=words):
        configure(parameters)


def test_with_no_steps_a_trial_is_its_control():
    (result,) = train([configure(SMALL | {"steps": 0})], analysers={"alignment": {"samples": 256}})
    (longer,) = train([configure(SMALL)], analysers={"alignment": {"samples": 256}})
    assert result.metrics == result.control == longer.control
    assert len(result.measurements) == len(result.metrics) > 0


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        ({"projector": "none", "d": 16}, []),
        ({"projector": "linear"}, [(4, 16)]),
        (
            {"projector": "mlp", "projector_width": 3, "projector_depth": 2},
            [(3, 16), (3, 3), (4, 3)],
        ),
    ],
)
def test_a_projector_replaces_the_encoders_own_on_the_same_backbone(options, shapes):
    own, other = (
        PackTrainer([configure(SMALL | changes)], [], CPU).members[0].learner.network
        for changes in ({}, options)
    )
    assert [w.shape for w in other.projector.parameters() if w.ndim == 2] == shapes
    torch.testing.assert_close(own.backbone.state_dict(), other.backbone.state_dict())


def test_a_projector_narrower_than_d_gets_a_caution():
    (caution,) = cautions(configure(SMALL | {"projector": "mlp", "projector_width": 3}))
    assert "more than the 3 dimensions" in caution


@pytest.mark.parametrize(("name", "features"), [("resnet18", 512), ("resnet50", 2048)])
def test_a_resnet_is_torchvisions_but_for_its_stem_on_small_images(name, features):
    encoder = configure({"dataset": "digits", "encoder": name}).encoder
    large = build_network(encoder, (3, 65, 65), Training()).eval()
    reference = torchvision.models.get_model(name).eval()
    reference.fc = torch.nn.Identity()
    reference.load_state_dict(large.backbone.state_dict())
    x = torch.rand(2, 3, 65, 65, generator=seeded())
    torch.testing.assert_close(large.features(x), reference(x))
    with torch.device("meta"):
        small = build_network(encoder, (1, 32, 32), Training()).backbone
        last = torch.nn.Sequential(*[*small.children()][:-2])(torch.empty(2, 1, 32, 32))
    assert last.shape == (2, features, 4, 4)


def test_batch_norms_statistics_are_a_trials_own_whatever_is_packed_or_analysed():
    parameters = SMALL | {"projector": "mlp", "projector_width": 8, "optimiser": "sgd"}
    configs = [configure(parameters, seed=seed) for seed in (0, 1)]
    every = {"alignment": {"samples": 64, "steps": [3]}, "gaussian_model": {"samples": 64}}
    bare, analysed = (train(configs, analysers=analysers) for analysers in ({}, every))
    (alone,) = train(configs[1:], analysers={})
    first, second, again, single = (r.network.state_dict() for r in (*bare, analysed[1], alone))
    torch.testing.assert_close(second, again, rtol=0, atol=0)
    torch.testing.assert_close(second, single)
    assert not torch.allclose(first["projector.1.running_mean"], second["projector.1.running_mean"])


@pytest.mark.parametrize(
    "parameters",
    [PHOTOS | {"objective": "byol", "projector": "mlp", "projector_width": 8}, SMALL],
    ids=label,
)
def test_stored_weights_load_as_the_network_that_was_trained(parameters, tmp_path):
    config = configure(parameters, datasets=UPLOADS)
    trainer = PackTrainer([config], [], CPU)
    list(trainer.run())
    learner, shape = trainer.members[0].learner.eval(), config.dataset.info.shape
    (path := tmp_path / "weights.safetensors").write_bytes(weights_file(config, learner))
    x, before = torch.rand(5, *shape, generator=seeded()), torch.get_rng_state()
    assert torch.equal(load_network(path)(x), learner.network(x))
    assert torch.equal(before, torch.get_rng_state())

    plain = safetensors.torch.save(learner.state_dict())
    described = load_network(plain, parameters=config.parameters, shape=shape)
    assert torch.equal(described.features(x), learner.network.features(x))
    for file, given, words in [
        (plain, None, "does not say"),
        (plain, config.parameters | {"d": 5}, "not of this network"),
        (plain[:-9], None, "not a whole"),
    ]:
        with pytest.raises(InvalidInput, match=words):
            load_network(file, parameters=given, shape=shape)
