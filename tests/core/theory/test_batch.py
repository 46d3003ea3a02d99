"""The exact results in d and N, against their sources' figures and against training."""

import math

import pytest
import torch

from cltheory_core import configure, train
from cltheory_core.analysers.batch.information import mi_estimate
from cltheory_core.theory.batch import sigmoid_optimum, sigmoid_thresholds
from tests.draws import sphere

PAIRED = {"dataset": "paired_gaussian", "dataset.dim2": 23, "dataset.shared": 20}


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize(
    ("strength", "nats", "n", "best"),
    [(0.574, 2, 16, 1.52), (0.328, 6, 64, 3.74), (0.205, 10, 256, 5.43)],
)
def test_the_best_critic_has_its_known_estimate_under_both_ceilings(
    strength, nats, n, best, paired
):
    law = (
        PAIRED | {"dataset.correlation": 1 - strength}
        if paired
        else {"augmentation_strength": strength}
    )
    config = configure(law | {"dataset.dim": 20, "encoder": "linear", "d": 20, "N": n, "steps": 0})
    found = train([config], analysers={"information": {}})[0].metrics
    assert found["mutual_information"] == pytest.approx(nats, abs=0.01)
    assert found["best_mi_estimate"] == pytest.approx(best, abs=0.03)
    assert found["mi_estimate"] < found["best_mi_estimate"] < found["mi_ceiling"]
    assert found["mi_ceiling"] == pytest.approx(min(nats, math.log(n)), abs=0.01)


def test_a_perfect_critic_gives_log_n_and_a_blind_one_nothing():
    u = sphere(100, 64)
    assert mi_estimate(1000 * u, u, 16) == pytest.approx(math.log(16))
    assert mi_estimate(u, torch.ones(100, 64), 16) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(("n", "loss"), [(8, 0.537610), (16, 1.021237)])
def test_a_table_reaches_the_simplex_just_where_d_allows(n, loss):
    configs = [configure({"encoder": "table", "N": n, "d": d}) for d in (n - 2, n - 1)]
    short, enough = (result.metrics for result in train(configs))
    for name in ("table_loss", "least_table_loss", "train.loss"):
        assert enough[name] == pytest.approx(loss, abs=2e-6)
    assert enough["table_stranger_cosine"] == pytest.approx(-1 / (n - 1), abs=1e-4)
    assert short["table_loss"] > loss + 1e-3


@pytest.mark.parametrize(
    "objective", [{"objective": "ntxent"}, {"objective": "clip", "clip.learn_temperature": False}]
)
def test_the_other_softmax_losses_end_at_their_own_simplex_loss(objective):
    trial = {"encoder": "table", "N": 5, "d": 4, "temperature": 0.5, "steps": 500}
    found = train([configure(trial | objective)])[0].metrics
    assert found["train.loss"] == pytest.approx(found["least_table_loss"], abs=1e-5)


def test_the_sigmoid_losss_pairs_follow_the_published_cosines_between_its_thresholds():
    assert sigmoid_thresholds(10) == pytest.approx((0.693, 1.751), abs=1e-3)
    cosines = {0.68: -1, 0.8: -0.524, 1.2: 0.454, 1.77: 1}
    trial = {
        "encoder": "table",
        "objective": "siglip",
        "siglip.learn_temperature": False,
        "N": 10,
        "d": 10,
    }
    results = train([configure(trial | {"temperature": 1 / t}) for t in cosines])
    for cosine, found in zip(cosines.values(), (r.metrics for r in results), strict=True):
        assert found["table_pair_cosine"] == pytest.approx(cosine, abs=1e-3)
        assert found["best_table_pair_cosine"] == pytest.approx(cosine, abs=1e-3)
        assert found["train.loss"] == pytest.approx(found["least_table_loss"], abs=1e-5)


@pytest.mark.parametrize("n", [5, 10, 300])
def test_the_optimum_leaves_each_end_just_at_its_threshold(n):
    low, high = sigmoid_thresholds(n)
    cosines = [
        sigmoid_optimum(n, t, -t)[0] for t in (low - 1e-6, low + 1e-6, high - 1e-6, high + 1e-6)
    ]
    assert -1 == cosines[0] < cosines[1] < cosines[2] < cosines[3] == 1
