"""Paired data, from a file to retrieval."""

import math

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from cltheory_core import InvalidInput, configure, load_dataset, load_network, train
from cltheory_core.analysers.general.retrieval import rivals_ahead
from cltheory_core.configuration.analysers import analysers_named
from cltheory_core.training.member import analyse_stored
from cltheory_core.training.trainer import PackTrainer
from cltheory_core.training.weights import weights_file
from tests.draws import seeded

CPU = torch.device("cpu")


@pytest.fixture
def pairs():
    """The second side is a noisy linear map of the first, in other units."""
    random = np.random.default_rng(0)
    x = random.normal(size=(500, 6))
    x2 = 50 + 10 * (x @ random.normal(size=(6, 9)) + 0.1 * random.normal(size=(500, 9)))
    y = (x[:, 0] > 0).astype(int)
    whole = {"x": x, "x2": x2, "y": y}
    return {f"{k}_train": v[:400] for k, v in whole.items()} | {
        f"{k}_test": v[400:] for k, v in whole.items()
    }


def finished(config, analysers):
    trainer = PackTrainer([config], analysers_named(analysers), CPU, jackknife=True)
    list(trainer.run())
    (member,) = trainer.members
    return member, {m.metric: m for m in member.measurements}


@pytest.mark.parametrize("objective", ["clip", "siglip"])
def test_two_towers_learn_a_users_pairs_and_each_is_measured_and_loads(objective, pairs, npz):
    trial = {"dataset": "own", "objective": objective, "encoder": "linear", "d": 6, "N": 32}
    config = configure(
        trial | {"steps": 150, "lr": 0.03}, datasets={"own": load_dataset(npz(**pairs))}
    )
    member, found = finished(config, {"retrieval": {}, "probe": {}, "spectrum": {}})
    network = load_network(weights_file(config, member.learner))
    sides = [torch.tensor(pairs[name]).float() for name in ("x_test", "x2_test")]
    z = [tower(x).detach() for tower, x in zip((network.first, network.second), sides, strict=True)]
    u, v = map(normalize, z)
    with pytest.raises(TypeError, match=r"\.first\.features"):
        network.features(sides[0])
    with pytest.raises(ValueError, match="its own tower"):
        network(sides[0])
    for prefix, cosines in (("", u @ v.T), ("reverse_", v @ u.T)):
        for k in (1, 5):
            hits = (cosines.topk(k).indices == torch.arange(100)[:, None]).sum() / 100
            assert found[f"{prefix}recall_at_{k}"].value == pytest.approx(float(hits))
    assert found["recall_at_1"].value > 0.9 > 0.1 > member.measurements[0].value
    assert len(found["recall_at_1"].held_out.shifts) == 10
    assert found["modality_gap"].value == pytest.approx(float((u.mean(0) - v.mean(0)).norm()), 1e-4)
    for name, own in zip(("rankme", "rankme:tower2"), z, strict=True):
        shares = normalize(torch.linalg.svdvals(own), p=1, dim=0)
        assert found[name].value == pytest.approx(float((-shares * shares.log()).sum().exp()), 1e-3)
    assert found["knn_accuracy:tower2"].value > 0.8
    assert found["train.tower_temperature"].value < 0.9 * config.objective.temperature


def test_a_fixed_temperature_stays_and_a_learned_one_stops_at_its_cap():
    trial = {
        "dataset": "paired_gaussian",
        "dataset.correlation": 0.9999,
        "encoder": "linear",
        "d": 8,
    }
    trial |= {"N": 256, "steps": 150, "lr": 0.05, "weight_decay": 1e-6}
    configs = [
        configure(trial | {"temperature": 0.012}),
        configure(trial | {"clip.learn_temperature": False}),
    ]
    trainer = PackTrainer(configs[:1], [], CPU)
    trainer.members[0].learner.log_scale.data.fill_(9)
    trainer._update()
    assert trainer.members[0].learner.temperature.item() == pytest.approx(0.01)
    assert train(configs[1:], analysers={})[0].metrics["train.tower_temperature"] == pytest.approx(
        0.07
    )


def test_collapsed_towers_retrieve_nothing_and_have_their_planted_gap():
    config = configure({"dataset": "paired_gaussian", "d": 2, "mlp.width": 4, "steps": 0})
    weights = {n: 0 * w for n, w in finished(config, {})[0].learner.state_dict().items()}
    for tower, place in (("first", [1.0, 0]), ("second", [0, 3.0])):
        weights[f"network.{tower}.projector.bias"] = torch.tensor(place)
    analysers = analysers_named({"retrieval": {"samples": 250, "gallery": 100}})
    member = analyse_stored(config, weights, analysers, config.dataset.open(CPU))
    found = {m.metric: m.value for m in member.measurements}
    assert (found["recall_at_5"], found["reverse_recall_at_5"], found["gallery_size"]) == (
        0,
        0,
        100,
    )
    assert found["modality_gap"] == pytest.approx(math.sqrt(2))


def test_any_caption_of_an_image_is_right_and_a_wrong_image_counts_once():
    image = torch.tensor([0, 0, 0, 1, 1, 1])
    same_image, same_caption = image[:, None] == image, torch.eye(6, dtype=torch.bool)
    cosines = torch.tensor([[0.1, 0.9, 0.2, 0.5, 0.0, 0.3], [0.8, 0.1, 0.7, 0.6, 0.4, 0.2]])[image]
    assert rivals_ahead(cosines, same_image, same_caption).tolist() == [0, 0, 0, 2, 2, 2]
    assert rivals_ahead(cosines.T, same_caption, same_image).tolist() == [1, 0, 1, 0, 0, 1]


@pytest.mark.parametrize("own_split", [False, True])
@pytest.mark.parametrize(("images", "captions"), [("x", "x2"), ("x2", "x")])
def test_no_held_out_image_trains_with_another_caption(images, captions, own_split, npz):
    x, x2 = torch.randn(2, 200, 3, generator=seeded()).numpy()
    x = np.tile(x[:40], (5, 1))
    arrays = {f"{images}_train": x, f"{captions}_train": x2}
    if own_split:
        arrays |= {f"{images}_test": x[:8], f"{captions}_test": -x2[:8]}
    data, column = load_dataset(npz(**arrays)), 3 * (images == "x2")
    assert (data.info.widths, data.info.train_size) == ((3, 3), 160)
    assert not {*data.x_train[:, column]} & {*data.x_test[:, column]}


def test_a_side_that_many_pairs_share_is_a_class_and_is_part_of_the_content(npz):
    x = torch.randn(200, 3, generator=seeded()).numpy()
    prompts = np.eye(4)[np.arange(200) % 4]
    data = load_dataset(npz(x_train=x, x2_train=prompts))
    assert (len(data.x_test), data.x_test[:, 3:].any(axis=0).all()) == (40, True)
    assert "4 second sides are each in over 32 pairs" in data.notes[1]
    assert "set x2_train=text" in " ".join(load_dataset(npz(image=x, text=-x)).notes)
    other = load_dataset(npz(image=x, text=-prompts), x_train="image", x2_train="text")
    assert np.array_equal(other.x_test[:, 3:], -data.x_test[:, 3:])
    assert other.info.digest != data.info.digest


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"x2_test": None}, "x2_test: is missing"),
        ({"x2_train": None}, "x2_train: is missing"),
        ({"x2_train": np.ones((399, 9))}, "has 399 rows"),
        ({"x2_test": np.ones((100, 8))}, "x2_test: has samples of shape"),
        ({"x2_train": np.ones((400, 4, 4, 3))}, "must be vectors"),
        ({"x2_test": np.full((100, 9), np.nan)}, "x2_test: sample 0 holds NaN"),
    ],
)
def test_sides_that_do_not_pair_up_are_refused(pairs, npz, change, words):
    with pytest.raises(InvalidInput, match=words):
        load_dataset(npz(**{n: a for n, a in (pairs | change).items() if a is not None}))
