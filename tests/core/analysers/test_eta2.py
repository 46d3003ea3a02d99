import numpy as np
import pytest
from scipy import stats

from cltheory_core import configure, load_npz, train


def estimate(parameters, **options):
    config = configure({"dataset.dim": 32, "encoder": "linear", "d": 8, "steps": 1} | parameters)
    return train([config], analysers={"eta2": options})[0].control["eta2_estimate"]


def exact_on_a_grid(x, p, strength):
    """The second singular value, squared, of the channel from a discrete law of variance 1."""
    y = np.linspace(x.min() - 5, x.max() + 5, 1500)
    joint = p[:, None] * stats.norm.pdf(y, (1 - strength) ** 0.5 * x[:, None], strength**0.5)
    joint = joint[:, joint.sum(0) > 1e-200] / joint.sum()
    return np.linalg.svd(joint / np.sqrt(np.outer(joint.sum(1), joint.sum(0))))[1][1] ** 2


@pytest.mark.parametrize("strength", [0, 0.1, 0.36, 0.7, 1])
def test_the_gaussian_channel_is_estimated_within_0_03(strength):
    assert estimate({"augmentation_strength": strength}) == pytest.approx(1 - strength, abs=0.03)


def test_sparse_binary_data_reaches_its_exact_value_which_no_linear_critic_does():
    x, p = np.array([0, 1]), np.array([0.95, 0.05])
    truth = exact_on_a_grid((x - 0.05) / (0.05 * 0.95) ** 0.5, p, 0.36)
    assert truth > 0.95
    found = estimate({"dataset": "sparse_binary", "augmentation_strength": 0.36})
    assert found == pytest.approx(truth, abs=0.015)


def test_laplace_data_is_above_the_gaussians_value_and_under_its_own():
    x = np.linspace(-12, 12, 1201)
    truth = exact_on_a_grid(x, stats.laplace.pdf(x, scale=0.5**0.5), 0.36)
    assert 0.67 < estimate({"dataset": "laplace", "augmentation_strength": 0.36}) < truth + 0.02


def test_an_augmentation_that_leaves_a_function_unchanged_has_eta2_one(npz):
    pixels = np.random.default_rng(0).integers(256, size=(1000, 4, 4, 1), dtype="uint8")
    parameters = {"dataset": "a", "augmentation": "flip", "augmentation_strength": 1, "steps": 1}
    config = configure(parameters, datasets={"a": load_npz(npz(x_train=pixels))})
    assert train([config], analysers={"eta2": {}})[0].control["eta2_estimate"] > 0.999


def test_a_critic_with_more_freedom_than_data_does_not_inflate_the_estimate():
    parameters = {"dataset.dim": 256, "augmentation_strength": 0.9}
    assert estimate(parameters, samples=1000) < 0.1 + 3 / 1000**0.5
