import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from cltheory_core import configure, train
from cltheory_core.analysers.general.spectrum import Spectrum
from cltheory_core.analysers.subject import TrialSubject
from cltheory_core.data.arrays import Arrays
from cltheory_core.encoders.base import Network
from tests.draws import seeded


def measured(z, classes=None, objective=None, **options):
    """Of a network that passes these embeddings on."""
    z = z.float().numpy()
    y = None if classes is None else np.arange(len(z)) % classes
    objective = objective or ("supervised" if classes else "infonce")
    trial = {"dataset": "a", "d": 2, "N": 8, "objective": objective}
    config = configure(trial, datasets={"a": Arrays(z, z, y, y)})
    network = Network(torch.nn.Identity(), torch.nn.Identity())
    subject = TrialSubject(config, network, config.dataset.open(torch.device("cpu")))
    return Spectrum(inputs="clean", **options).measure(subject)


def gaussian(n, d, seed=0):
    return torch.randn(n, d, generator=seeded(seed))


def planted(singular_values, d, n=400):
    """Centred samples with exactly these singular values, on random axes."""
    k = len(singular_values)
    left = torch.linalg.qr(gaussian(n, k) - gaussian(n, k).mean(dim=0)).Q
    return left * torch.as_tensor(singular_values) @ torch.linalg.qr(gaussian(d, k, 1)).Q.T


def test_rankme_counts_equal_singular_values_and_weighs_unequal_ones():
    assert measured(planted([3.0] * 7, 32)).values["rankme"] == pytest.approx(7, rel=1e-4)
    assert measured(planted([2.0, 1, 1], 32)).values["rankme"] == pytest.approx(2**1.5, rel=1e-4)


@pytest.mark.parametrize("shape", [(300, 20), (40, 100)])
def test_rankme_is_the_papers_formula_on_the_uncentred_embedding(shape):
    z = gaussian(*shape).relu()
    singular = np.linalg.svd(z.double().numpy(), compute_uv=False)
    shares = singular / singular.sum() + 1e-7
    expected = np.exp(-(shares * np.log(shares)).sum())
    assert measured(z).values["rankme"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("alpha", [0, 1, 2.5])
def test_a_planted_power_law_is_recovered_wherever_the_mean_lies(alpha):
    z = planted(torch.arange(1.0, 49) ** (-alpha / 2), 48)
    assert measured(z + 1).values["alpha_req"] == pytest.approx(alpha, abs=1e-3)


def test_the_fit_stops_at_decay_ranks():
    ranks = torch.arange(1.0, 41)
    z = planted(ranks**-0.5 * torch.where(ranks > 20, 0.01, 1), 40)
    assert measured(z, decay_ranks=20).values["alpha_req"] == pytest.approx(1, abs=1e-3)
    assert measured(z).values["alpha_req"] > 2


def test_the_spread_and_the_dimension_match_their_definitions():
    z = gaussian(500, 12) * torch.linspace(0.1, 2, 12) + 1
    u, values = (z / z.norm(dim=1, keepdim=True)).double().numpy(), measured(z).values
    shares = PCA().fit(u).explained_variance_ratio_
    assert values["embedding_spread"] == pytest.approx(np.sqrt(1 - np.square(u.mean(0)).sum()))
    assert values["effective_dimension"] == pytest.approx(np.prod(shares**-shares), rel=1e-5)


@pytest.mark.parametrize("shape", [(100, 64), (64, 200)])
def test_a_gaussian_scores_its_nulls_which_few_samples_hold_well_under_d(shape):
    found = [measured(gaussian(*shape, seed)).values for seed in range(8)]
    for name in ("rankme", "alpha_req"):
        mean = np.mean([values[name] for values in found])
        assert mean == pytest.approx(found[0][f"null_{name}"], rel=0.005, abs=0.015)
    assert found[0]["null_rankme"] < 0.97 * shape[1]


COLLAPSES = {
    "zeros": (torch.zeros(200, 16), "a point"),
    "a point": (torch.full((200, 16), 0.3), "a point"),
    "nearly a point": (1 + 0.01 * gaussian(200, 16), "a point"),
    "a ray": (gaussian(200, 1).abs() * gaussian(1, 16), "one direction"),
    "a line": (gaussian(200, 1) * gaussian(1, 16), "a few dimensions"),
    "a noisy line": (gaussian(200, 1).sign() + 0.03 * gaussian(200, 128), "a few dimensions"),
    "a plane": (planted([1.0, 1], 64), "a few dimensions"),
}


@pytest.mark.parametrize(("z", "kind"), COLLAPSES.values(), ids=COLLAPSES)
def test_a_collapse_is_flagged_and_nothing_is_withheld(z, kind):
    findings = measured(z)
    assert findings.values["collapsed"] == 1
    assert kind in findings.notes[0].text
    assert np.isfinite([findings.values[metric.name] for metric in Spectrum.metrics]).all()


def test_zeros_have_no_rank_and_a_point_has_one():
    zeros, point = (measured(COLLAPSES[name][0]).values for name in ("zeros", "a point"))
    assert (zeros["rankme"], point["rankme"]) == pytest.approx((0, 1), abs=1e-4)
    assert zeros["embedding_spread"] == point["embedding_spread"] == pytest.approx(0, abs=1e-12)
    assert zeros["alpha_req"] == point["alpha_req"] > 5


SOUND = {
    "a tiny Gaussian": (1e-25 * gaussian(200, 16), None),
    "a narrow cone": (1 + 0.1 * gaussian(200, 64), None),
    "a circle": (gaussian(200, 2), None),
    "an arc": (1 + 0.2 * gaussian(200, 2), None),
    "two classes on a line": (COLLAPSES["a noisy line"][0], 2),
    "three classes on a plane": (COLLAPSES["a plane"][0], 3),
}


@pytest.mark.parametrize(("z", "classes"), SOUND.values(), ids=SOUND)
def test_what_is_small_for_a_good_reason_is_not_flagged(z, classes):
    assert measured(z, classes).values["collapsed"] == 0


def test_labels_that_training_never_saw_excuse_no_collapse():
    assert measured(*SOUND["two classes on a line"], "vicreg").values["collapsed"] == 1


def test_ten_classes_on_a_plane_have_collapsed_and_the_thresholds_are_options():
    plane, cone = COLLAPSES["a plane"][0], SOUND["a narrow cone"][0]
    assert measured(plane, classes=10).values["collapsed"] == 1
    assert measured(plane, least_dimension=1.5).values["collapsed"] == 0
    assert measured(cone, least_spread=0.2).values["collapsed"] == 1


def test_an_untrained_network_has_not_collapsed_unless_it_is_so_deep_that_it_loses_its_input():
    configs = [configure({"mlp.depth": depth, "mlp.width": 64, "steps": 1}) for depth in (2, 16)]
    results = train(configs, analysers={"spectrum": {"samples": 256}})
    assert [result.control["collapsed"] for result in results] == [0, 1]
