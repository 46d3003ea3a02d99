import itertools
import math

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.neighbors import KNeighborsClassifier
from torch.nn.functional import normalize

from cltheory_core import configure, load_npz, train
from cltheory_core.analysers.general.probe import knn_predict
from cltheory_core.analysers.infonce import gaussianity
from cltheory_core.analysers.infonce._normality import (
    anderson_darling,
    excess_kurtosis,
    norm_cv,
    normality,
)
from cltheory_core.analysers.infonce.alignment import (
    alignment,
    squared_mean_norm,
    uniformity_potential,
)
from cltheory_core.analysers.infonce.finite_batch import loss_bias, loss_sd
from cltheory_core.analysers.infonce.gaussianity import Gaussianity
from cltheory_core.analysers.subject import TrialSubject, directions
from cltheory_core.encoders.base import Network
from cltheory_core.objectives.infonce import infonce
from cltheory_core.theory.infonce import gaussian_norm_cv, sphere_excess_kurtosis, uniform_potential
from tests.draws import correlated_pairs, seeded, sphere


def test_a_gaussian_has_the_chi_shell_and_a_scale_mixture_does_not():
    z = torch.randn(50_000, 16, generator=seeded())
    assert norm_cv(z) == pytest.approx(gaussian_norm_cv(16), rel=0.01)
    assert norm_cv(z * torch.rand(50_000, 1, generator=seeded(1))) > 3 * gaussian_norm_cv(16)


def test_uniform_points_have_the_predicted_kurtosis_and_cube_corners_do_not():
    points = sphere(100_000, 16)
    assert excess_kurtosis(points) == pytest.approx(sphere_excess_kurtosis(16), abs=0.01)
    assert excess_kurtosis(points.sign()) == pytest.approx(-2, abs=0.001)


def test_the_kurtosis_has_no_bias_in_a_small_held_out_set():
    """The plain moment ratio would be off by 0.017, most of the law's own value."""
    estimates = [excess_kurtosis(sphere(359, 256, seed) + 3) for seed in range(100)]
    assert np.mean(estimates) == pytest.approx(sphere_excess_kurtosis(256), abs=0.005)


def test_anderson_darling_matches_scipy():
    x = torch.randn(500, 3, generator=seeded()).double() ** torch.tensor([1, 2, 3])
    expected = [stats.anderson(column, method="interpolate").statistic for column in x.T.numpy()]
    assert anderson_darling(x).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("outlier", [20, 1e6], ids=["18 sd out", "44 sd out"])
def test_anderson_darling_is_exact_far_into_the_tail(outlier):
    x = torch.randn(2000, 1, generator=seeded()).double()
    x[0] = outlier
    expected = stats.anderson(x[:, 0].numpy(), method="interpolate").statistic
    assert anderson_darling(x).item() == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("n", [32, 500, 20_000])
def test_dagostinos_p_value_matches_scipy_for_light_heavy_and_skewed_laws(n):
    x = torch.randn(n, generator=seeded())
    for column in (x, x + 0.02 * x**2, x.tanh(), x.sign() + 1e-3 * x, x**3, -x.exp()):
        expected = stats.normaltest(column.double().numpy()).pvalue
        found = normality(column[:, None])["dagostino_mean"]
        assert found == pytest.approx(expected, rel=1e-7, abs=1e-300)


def test_a_control_that_is_tested_once_is_what_each_trial_would_find(monkeypatch):
    grid = itertools.product((8, 16), (0, 1))
    configs = [configure({"d": 6, "N": n, "steps": 2}, seed=seed) for n, seed in grid]
    found = []
    for kept in (gaussianity._found, gaussianity._found.__wrapped__):
        monkeypatch.setattr(gaussianity, "_found", kept)
        options = ({"gaussianity": {"samples": 256, "projection_dim": k}} for k in (2, 3))
        found.append([r.measurements for each in options for r in train(configs, analysers=each)])
    assert found[0] == found[1]


def test_kept_views_are_those_that_a_trial_would_draw_even_if_a_network_spoils_its_input():
    class Spoiling(torch.nn.Module):
        def forward(self, x):
            return x.mul_(2)

    changes = [{}, {"augmentation_strength": 0.2}, {"dataset": "laplace"}, {"dataset.dim": 5}]
    changes += [{"gaussian_channel.scales": "0.5+1"}, {"augmentation": "masking"}, {}]
    for change, seed, split, count in itertools.product(
        changes, (0, 1), ("held_out", "validation"), (32, 48)
    ):
        config = configure({"dataset.dim": 4, "d": 4} | change, seed=seed)
        source = config.dataset.open(torch.device("cpu"))
        subject = TrialSubject(config, Network(Spoiling(), torch.nn.Identity()), source, split)
        drawn = torch.cat([x for x, _ in subject.chunks(split, count, views=2)])
        assert torch.equal(subject.embedded_pairs(count).flatten(0, 1), 2 * drawn)


def test_an_objective_whose_temperature_is_idle_is_measured_at_the_fallback():
    shared = {"dataset": "digits", "d": 8, "steps": 0}
    idle = {"objective": "icon", "icon.preset": "cross_entropy"}
    gaps = [
        train([configure(shared | idle)], analysers={"alignment": {"fallback_temperature": t}})[0]
        for t in (0.3, 0.5)
    ]
    assert gaps[0].metrics["uniformity_gap"] > 1.2 * gaps[1].metrics["uniformity_gap"]


def test_a_gaussian_passes_95_percent_of_the_tests_and_a_skewed_law_none():
    x = torch.randn(500, 3000, generator=seeded())
    gaussian, skewed = normality(x), normality(x.abs())
    assert gaussian["anderson_pass"] == pytest.approx(0.95, abs=0.012)
    assert gaussian["dagostino_pass"] == pytest.approx(0.95, abs=0.012)
    assert gaussian["dagostino_mean"] == pytest.approx(0.5, abs=0.02)
    assert skewed["anderson_pass"] == skewed["dagostino_pass"] == 0


def test_a_collapsed_embedding_gets_a_note_in_place_of_normality_figures():
    config = configure({"dataset.dim": 4, "d": 2})
    layer = torch.nn.Linear(4, 2).requires_grad_(False)
    layer.weight.zero_()
    source = config.dataset.open(torch.device("cpu"))
    findings = Gaussianity(samples=64).measure(
        TrialSubject(config, Network(layer, torch.nn.Identity()), source)
    )
    assert findings.values == {
        "norm_cv": pytest.approx(0, abs=1e-9),
        "null_norm_cv": gaussian_norm_cv(2),
        "normality_samples": 64,
    }
    assert "constant" in findings.notes[0].text


def test_alignment_recovers_a_planted_angle_and_is_zero_for_strangers():
    u = sphere(20_000, 2)
    turned = u @ torch.tensor([[0.6, 0.8], [-0.8, 0.6]])
    assert alignment(u, turned) == pytest.approx(0.6)
    assert alignment(u, sphere(20_000, 2, seed=1)) == pytest.approx(0, abs=0.015)


def test_the_squared_mean_leaves_out_each_samples_own_pair():
    u, v = correlated_pairs(6, 3, 0.9)
    others = [float(u[i] @ v[j]) for i in range(6) for j in range(6) if i != j]
    assert squared_mean_norm(u, v) == pytest.approx(np.mean(others), abs=1e-6)


@pytest.mark.parametrize(("d", "temperature"), [(8, 0.5), (32, 0.1), (8, 0.1)])
def test_uniform_points_have_no_gap_even_when_their_partners_coincide(d, temperature):
    u = sphere(8192, d)
    gap = uniformity_potential(u, u, temperature) - uniform_potential(d, temperature)
    assert gap == pytest.approx(0, abs=0.004)


def test_two_opposite_clusters_have_their_closed_form_potential():
    u = torch.eye(8)[:1] * torch.randn(8192, 1, generator=seeded()).sign()
    assert uniformity_potential(u, u, 0.5) == pytest.approx(math.log(math.cosh(2)), abs=0.002)


def test_the_potential_is_unbiased_in_a_small_pool():
    """Without the correction this is off by about 0.007."""
    estimates = [uniformity_potential(*correlated_pairs(200, 16, 0.5, s), 0.2) for s in range(300)]
    assert np.mean(estimates) == pytest.approx(uniform_potential(16, 0.2), abs=0.003)


def test_what_the_samples_cannot_tell_is_withheld():
    u, v = correlated_pairs(2048, 32, 0.6)
    assert uniformity_potential(u, v, 0.01) is None
    assert loss_bias(u, v, 0.01, 64) is None


@pytest.mark.parametrize(("temperature", "n"), [(0.5, 2), (0.5, 32), (0.15, 32)])
def test_bias_and_spread_match_brute_force_against_the_exact_limit(temperature, n):
    u, v = (side.view(-1, n, 8) for side in correlated_pairs(640_000, 8, 0.64, seed=1))
    losses = infonce(u, v, temperature).double()
    limit = uniform_potential(8, temperature) - alignment(u, v) / temperature
    pool = correlated_pairs(16384, 8, 0.64)
    bias = float(losses.mean()) - math.log(n) - limit
    assert loss_bias(*pool, temperature, n) == pytest.approx(bias, rel=0.04)
    spread = loss_sd(*pool, temperature, n, 4096, seeded())
    assert spread == pytest.approx(float(losses.std()), rel=0.04)


def test_the_bias_is_negative_when_views_are_independent():
    """Only Jensen's term is left: -var / (2 N mean^2), known for the uniform law."""
    variance = math.exp(uniform_potential(8, 0.25) - 2 * uniform_potential(8, 0.5)) - 1
    bias = loss_bias(*correlated_pairs(65536, 8, 0), 0.5, 16)
    assert bias == pytest.approx(-variance / 32, rel=0.08)


def test_the_spread_needs_no_pool_larger_than_four_batches():
    u, v = (side.view(-1, 32, 8) for side in correlated_pairs(640_000, 8, 0.64, seed=1))
    small = [
        loss_sd(*correlated_pairs(128, 8, 0.64, s), 0.5, 32, 32, seeded(s)) for s in range(200)
    ]
    assert np.mean(np.square(small)) == pytest.approx(float(infonce(u, v, 0.5).var()), rel=0.07)


def test_other_batch_sizes_are_measured_beside_the_trials_own():
    analysers = {"finite_batch": {"samples": 4096, "sizes": [16, 64]}}
    parameters = {"encoder": "linear", "dataset.dim": 32, "d": 8, "N": 16, "steps": 1}
    control = train([configure(parameters)], analysers=analysers)[0].control
    assert control["loss_bias:N16"] == control["loss_bias"]
    assert control["loss_bias"] / control["loss_bias:N64"] == pytest.approx(4, rel=0.1)


def test_knn_matches_scikit_learn():
    references, queries = normalize(torch.randn(2, 300, 5, generator=seeded()), dim=-1)
    labels = torch.randint(4, (300,), generator=seeded(1))
    theirs = KNeighborsClassifier(20, metric="cosine", weights=lambda gap: np.exp((1 - gap) / 0.07))
    expected = theirs.fit(references, labels).predict(queries)
    assert knn_predict(3 * references, labels, queries, 20, 0.07).tolist() == expected.tolist()


@pytest.mark.parametrize(("separation", "accuracy"), [(0.9, 1), (0, 0.25)])
def test_the_probe_finds_planted_classes_and_only_chance_without_them(separation, accuracy):
    parameters = {"dataset": "gaussian_mixture", "dataset.components": 4, "steps": 1}
    config = configure(parameters | {"dataset.separation": separation})
    (result,) = train([config], analysers={"probe": {"samples": 2000}})
    assert result.control["knn_accuracy"] == pytest.approx(accuracy, abs=0.03)


def test_the_probe_scores_held_out_samples(npz, images):
    wrong = images | {"y_test": (images["y_test"] + 1) % 3}
    scores = []
    for arrays in (images, wrong):
        config = configure({"dataset": "a", "steps": 1}, datasets={"a": load_npz(npz(**arrays))})
        scores.append(train([config], analysers={"probe": {}})[0].control["knn_accuracy"])
    assert scores == [1, 0]


def test_embeddings_of_zero_have_no_direction_and_get_a_note():
    parameters = {"dataset": "sparse_binary", "dataset.density": 0.005, "encoder": "linear"}
    config = configure(parameters | {"augmentation_strength": 0, "steps": 1})
    (result,) = train(
        [config], analysers={"alignment": {"samples": 256}, "gaussianity": {"samples": 256}}
    )
    assert "norm_cv" in result.control
    assert not {"alignment", "uniformity_gap", "excess_kurtosis"} & result.control.keys()
    assert "have no direction" in result.notes[0]


def test_tiny_embeddings_keep_their_directions():
    torch.testing.assert_close(directions(1e-25 * sphere(9, 4)), sphere(9, 4))


def test_rounding_is_not_reported_as_bias_or_spread():
    config = configure({"mlp.depth": 16, "mlp.width": 32, "steps": 1})
    (result,) = train([config], analysers={"finite_batch": {"samples": 1024}})
    assert result.control == {}
    assert "rounding" in result.notes[0]


def test_a_few_embeddings_of_zero_are_left_out_with_a_note():
    parameters = {"dataset": "sparse_binary", "dataset.density": 0.023, "encoder": "linear"}
    config = configure(parameters | {"augmentation_strength": 0, "steps": 1})
    (result,) = train([config], analysers={"alignment": {"samples": 2048}})
    assert result.control["alignment"] == pytest.approx(1)
    assert "of 2048 samples have an embedding of exactly zero" in result.notes[0]
