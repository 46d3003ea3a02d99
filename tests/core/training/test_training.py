import copy
import math

import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity, cross_entropy

from cltheory_core import configure, load_npz, train
from cltheory_core.config import TrialConfig
from cltheory_core.configuration.analysers import analysers_named
from cltheory_core.data.splitting import fixed_order, held_out_fifth
from cltheory_core.objectives.base import LOSS, Learner, Objective
from cltheory_core.plugins.package import Package
from cltheory_core.streams import normal
from cltheory_core.training.feed import Feed
from cltheory_core.training.member import analyse_stored
from cltheory_core.training.trainer import PackTrainer, logged_steps
from tests.core.devices import DEVICES

SMALL = {"dataset.dim": 12, "d": 4, "N": 16, "steps": 12, "log_points": 12}
DIGITS = {"dataset": "digits", "d": 4, "N": 16, "steps": 12, "log_points": 12, "cnn.width": 4}
ANALYSERS = {name: {"samples": 256} for name in ("gaussianity", "alignment", "finite_batch")}


def run(configs, analysers=ANALYSERS, device="cpu"):
    trainer = PackTrainer(configs, analysers_named(analysers), torch.device(device))
    for _ in trainer.run():
        pass
    return trainer.members


def values(member):
    return {(m.metric, m.step): m.value for m in member.measurements}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "parameters",
    [SMALL | {"encoder": "linear"}, SMALL | {"encoder": "mlp", "mlp.width": 16}, DIGITS],
    ids=["linear", "mlp", "cnn"],
)
def test_a_packed_trial_matches_the_same_trial_alone_at_every_step(parameters, device):
    configs = [
        configure(parameters | {"temperature": t, "augmentation_strength": s}, seed=seed)
        for seed, t, s in [(0, 0.5, 0.3), (0, 0.2, 0.3), (0, 0.5, 0.7), (1, 0.5, 0.3), (2, 1, 0)]
    ]
    for config, packed in zip(configs, run(configs, device=device), strict=True):
        (alone,) = run([config], device=device)
        assert [m.step for m in alone.measurements if m.metric == LOSS.name] == [*range(1, 13)]
        assert values(packed) == pytest.approx(values(alone), rel=1e-3, abs=1e-5)
        torch.testing.assert_close(
            packed.learner.state_dict(), alone.learner.state_dict(), rtol=1e-4, atol=1e-5
        )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("optimiser", ["adam", "adamw", "sgd", "lars"])
def test_members_of_one_pack_keep_their_own_learning_rate_and_weight_decay(optimiser, device):
    recipe = SMALL | {"optimiser": optimiser, "mlp.width": 16, "warmup": 0.3, "schedule": "cosine"}
    settings = [(0.03, 0), (0.03, 0), (0.03, 0.5), (0.01, 0.1), (0.03, 0)]
    configs = [
        configure(recipe | {"learning_rate": rate, "weight_decay": decay}, seed=row % 2)
        for row, (rate, decay) in enumerate(settings)
    ]
    for config, packed in zip(configs, run(configs, {}, device), strict=True):
        (alone,) = run([config], {}, device)
        torch.testing.assert_close(
            packed.learner.state_dict(), alone.learner.state_dict(), rtol=1e-4, atol=1e-5
        )


def test_the_trainer_matches_a_plain_pytorch_loop():
    config = configure(SMALL | {"temperature": 0.3, "learning_rate": 0.01, "log_points": 4})
    trainer = PackTrainer([config], [], torch.device("cpu"))
    network = copy.deepcopy(trainer.members[0].learner.network)
    optimiser = torch.optim.Adam(network.parameters(), lr=0.01)
    feed, losses = Feed([config], config.dataset.open(torch.device("cpu"))), []
    for _ in range(12):
        first, second = map(network, feed.next().row(0).views)
        logits = cosine_similarity(first[:, None], second[None], dim=-1) / 0.3
        loss = cross_entropy(logits, torch.arange(16))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    list(trainer.run())
    logged = [values(trainer.members[0])[LOSS.name, step] for step in (3, 6, 9, 12)]
    assert logged == pytest.approx(torch.tensor(losses).view(4, 3).mean(1).tolist(), rel=1e-3)


@pytest.mark.parametrize(
    "change",
    [{"temperature": 0.2}, {"augmentation_strength": 0.2}, {"d": 6}, {"N": 24}],
    ids=lambda change: next(iter(change)),
)
def test_each_numeric_axis_changes_the_trained_network(change):
    base, other = (train([configure(SMALL | c)], analysers=ANALYSERS)[0] for c in ({}, change))
    for metric in ("train.loss", "alignment", "norm_cv"):
        assert base.metrics[metric] != pytest.approx(other.metrics[metric], rel=1e-4)
    first_layers = [next(result.network.parameters()) for result in (base, other)]
    assert not torch.allclose(*first_layers, atol=1e-4)


class Jittered(Learner):
    """Uses all that an objective may own: a parameter, a buffer, noise and the hook."""

    def __init__(self, network, d):
        super().__init__(network)
        self.target = torch.nn.Parameter(torch.ones(d))
        self.register_buffer("average", torch.zeros(d))

    def forward(self, batch):
        z = self.network(batch.views[0]) + batch.noise
        return {LOSS.name: (z - self.target - self.average).square().mean()}

    def after_step(self):
        self.average.lerp_(self.target, 0.1)


class Regression(Objective):
    name = "regression"

    def build(self, network, d, data):
        return Jittered(network, d)

    def draw_noise(self, n, d, generator):
        return normal(generator, n, d)


def with_regression(config):
    return TrialConfig(**vars(config) | {"objective": Regression()})


def test_the_objective_changes_the_trained_network():
    config = configure(SMALL)
    base, other = train([config, with_regression(config)], analysers={"gaussianity": {}})
    assert base.control == other.control
    assert base.metrics["norm_cv"] != pytest.approx(other.metrics["norm_cv"], rel=0.01)


def test_an_objectives_own_state_and_noise_pack_like_the_networks():
    configs = [with_regression(configure(SMALL, seed=seed)) for seed in (0, 1)]
    for config, packed in zip(configs, run(configs, {}), strict=True):
        (alone,) = run([config], {})
        assert float(alone.learner.average.min()) > 0.5
        assert values(packed) == pytest.approx(values(alone), rel=1e-4)


class Branching(Jittered):
    def forward(self, batch):
        assert float(batch.views.sum()) != 0  # Which vmap refuses.
        return super().forward(batch)


class Foreign(Regression):
    provider = Package("theirs", "1")

    def build(self, network, d, data):
        return Branching(network, d)

    def packable(self, device_type):
        return False


def test_the_seeds_of_a_plug_in_that_cannot_be_batched_share_a_pack_all_the_same():
    batched = [with_regression(configure(SMALL, seed=seed)) for seed in (0, 1)]
    in_turn = [TrialConfig(**vars(config) | {"objective": Foreign()}) for config in batched]
    for one, other in zip(run(in_turn, {}), run(batched, {}), strict=True):
        assert values(one) == pytest.approx(values(other), rel=1e-4)


def test_a_seed_fixes_everything_and_leaves_the_global_stream_alone():
    before = torch.get_rng_state()
    first, again, other = (values(run([configure(SMALL, seed=seed)])[0]) for seed in (3, 3, 4))
    assert first == again != other
    assert torch.equal(before, torch.get_rng_state())


def test_analysis_changes_neither_training_nor_other_analyses():
    config = configure(DIGITS)
    bare, one, several = (
        run([config], a)[0] for a in ({}, {"alignment": {"samples": 256}}, ANALYSERS)
    )
    torch.testing.assert_close(
        bare.learner.state_dict(), several.learner.state_dict(), rtol=0, atol=0
    )
    assert values(one).items() <= values(several).items()


@pytest.mark.parametrize("parameters", [SMALL, DIGITS], ids=["mlp", "cnn"])
def test_where_no_weight_moves_the_result_is_its_control(parameters):
    (result,) = train([configure(parameters | {"learning_rate": 1e-30})], analysers=ANALYSERS)
    assert {name: result.metrics[name] for name in result.control} == pytest.approx(result.control)
    assert "uniformity_gap" in result.control


@pytest.mark.parametrize("temperature", [1e-45, 1e-30], ids=["NaN loss", "frozen Adam"])
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("parameters", [SMALL, DIGITS], ids=["mlp", "cnn"])
def test_a_diverged_member_leaves_its_pack_untouched(temperature, parameters, device):
    healthy = [configure(parameters, seed=seed) for seed in (0, 1)]
    doomed = configure(parameters | {"temperature": temperature})
    first, sick, last = run([healthy[0], doomed, healthy[1]], device=device)
    assert (first.state, sick.state, last.state) == ("finished", "diverged", "finished")
    assert "steps 1 to 1" in sick.error
    assert {m.step for m in sick.measurements} == {0}
    for member, expected in zip(
        (first, last), run([healthy[0], *healthy], device=device)[::2], strict=True
    ):
        assert values(member) == values(expected)


@pytest.mark.parametrize("encoder", ["linear", "mlp"])
@pytest.mark.parametrize("steps", [1, 5])
@pytest.mark.parametrize("rate", [1e30, 1e300])
def test_overflowing_weights_are_a_divergence_even_under_a_finite_loss(encoder, steps, rate):
    config = configure(SMALL | {"encoder": encoder, "learning_rate": rate, "steps": steps})
    (result,) = train([config], analysers=ANALYSERS)
    assert (result.state, result.metrics) == ("diverged", {})


def test_training_spreads_an_mlps_embedding_and_keeps_under_the_bound():
    parameters = {"dataset.dim": 32, "d": 8, "N": 64, "steps": 150, "mlp.width": 64}
    (result,) = train([configure(parameters)], analysers={"alignment": {}})
    assert result.metrics["uniformity_gap"] < result.control["uniformity_gap"] / 10
    assert 0.35 < result.metrics["alignment"] < result.metrics["alignment_bound"]


def test_a_returned_network_takes_raw_inputs_in_any_units(npz):
    x = torch.randn(64, 5, generator=torch.Generator().manual_seed(0))
    x[:, 0] = torch.from_numpy(held_out_fifth(64))  # Constant in training, but not held out.
    outputs = []
    for raw in (x, 100 * x + 7):
        data = {"mine": load_npz(npz(x_train=raw.numpy()))}
        (result,) = train([configure({"dataset": "mine", "N": 8, "steps": 3}, datasets=data)])
        outputs.append(result.network(raw))
    torch.testing.assert_close(*outputs, atol=1e-3, rtol=0)


def test_trials_of_different_shapes_cannot_share_a_pack():
    with pytest.raises(ValueError, match="may differ only"):
        run([configure(SMALL), configure(SMALL | {"d": 5})])


def test_curves_are_evenly_spaced_and_end_at_the_last_step():
    assert logged_steps(400, 20) == [*range(20, 401, 20)]
    assert logged_steps(10, 4) == [3, 5, 8, 10]
    assert logged_steps(2, 20) == [1, 2]


@pytest.mark.parametrize("parameters", [SMALL, DIGITS], ids=["mlp", "cnn"])
def test_an_analysis_at_a_chosen_step_is_that_of_a_trial_that_ends_there(parameters):
    long, short = (
        [configure(parameters | {"steps": steps, "log_points": 3}, seed=s) for s in (0, 1)]
        for steps in (12, 5)
    )
    plain = {"alignment": {"samples": 256}}
    watched = values(run(long, {"alignment": {"samples": 256, "steps": [0, 5, 12, 99]}})[1])
    assert watched["alignment", 5] == values(run(short, plain)[1])["alignment", 5]
    assert {k: v for k, v in watched.items() if k[1] != 5} == values(run(long, plain)[1])


@pytest.mark.parametrize("parameters", [SMALL, DIGITS], ids=["mlp", "cnn"])
def test_stored_weights_give_the_analyses_of_the_training_that_made_them(parameters):
    config = configure(parameters)
    (trained,) = run([config])
    source = config.dataset.open(torch.device("cpu"))
    again = analyse_stored(config, trained.learner.state_dict(), analysers_named(ANALYSERS), source)
    assert values(again) == {k: v for k, v in values(trained).items() if "train." not in k[0]}


def test_stored_data_is_validated_on_half_its_held_out_split_and_tested_on_the_other(npz, images):
    wrong = np.where(np.isin(np.arange(64), fixed_order(64)[:32]), 1, 0)
    data = {"a": load_npz(npz(**images | {"y_test": (images["y_test"] + wrong) % 3}))}
    config = configure({"dataset": "a", "steps": 1}, datasets=data)
    found = train([config], analysers={"probe": {"validation": True}})[0].metrics
    assert [found[f"knn_accuracy{split}"] for split in (":validation", "", ":test")] == [0, 0.5, 1]


def test_the_population_loss_is_the_limit_of_the_batch_loss():
    config = configure(SMALL | {"N": 1024, "steps": 20, "log_points": 1, "learning_rate": 1e-30})
    found = train([config], analysers={"alignment": {"validation": True}})[0].metrics
    limit = found["train.loss"] - math.log(1024)
    assert found["population_loss"] == pytest.approx(limit, abs=0.004)
    assert found["population_loss"] != found["population_loss:validation"]
    assert found["train.alignment"] == pytest.approx(found["alignment"], abs=0.004)
