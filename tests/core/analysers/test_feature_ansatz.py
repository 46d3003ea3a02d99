"""The neural feature ansatz: against Jacobians written out, and on planted networks."""

import numpy as np
import pytest
import torch
from scipy import linalg, stats
from torch import nn
from torch.func import jacrev, vmap

from cltheory_core import Network, configure, train
from cltheory_core.analysers.layers.feature_ansatz import FeatureAnsatz, gradient_products
from cltheory_core.analysers.subject import TrialSubject
from tests.core.analysers.test_layer_spectra import TINY_MLP, subject_of
from tests.draws import seeded


@pytest.mark.parametrize("power", [0.5, 1])
def test_it_correlates_the_weights_with_a_power_of_the_logits_agop(power):
    subject, x, _ = subject_of(TINY_MLP | {"mlp.width": 6, "d": 8})
    network, head = subject.network, subject.learner.classifier
    jacobians = vmap(jacrev(lambda h: head(network.projector(h))))(network.features(x)).detach()
    agop = torch.einsum("nci,ncj->ij", jacobians, jacobians).double().numpy()
    w = network.projector.weight.detach().numpy()
    expected = np.corrcoef((w.T @ w).ravel(), linalg.fractional_matrix_power(agop, power).ravel())
    found = FeatureAnsatz(power=power).measure(subject).values
    assert found["ansatz_correlation:layer2"] == pytest.approx(expected[0, 1], abs=1e-5)
    assert "ansatz_correlation:layer3" not in found


@pytest.mark.parametrize(("outputs", "slack"), [(16, 1e-5), (50, 0.05)])
def test_a_convolutions_products_are_exact_for_few_outputs_and_near_for_many(outputs, slack):
    torch.manual_seed(0)
    rest = nn.Sequential(nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(12, outputs))
    first, x = nn.Conv2d(1, 3, 2), torch.randn(500, 1, 3, 3)
    jacobians = vmap(jacrev(lambda y: rest(y[None].clone())[0]))(first(x)).detach()
    expected = torch.einsum("noahw,nobhw->ab", jacobians.double(), jacobians.double())
    _, found = gradient_products(nn.Sequential(first, rest), x.split(200), seeded(), 64)["0"]
    assert (found - expected).norm() < slack * expected.norm()


def planted(rest_of):
    """Of a first layer with a falling spectrum, under a second that is made from its matrix."""
    left, right = (torch.tensor(stats.ortho_group.rvs(32, random_state=s)).float() for s in (0, 1))
    first, second = nn.Linear(32, 32), nn.Linear(32, 32)
    first.weight.data = left * torch.linspace(1, 0.1, 32) @ right
    second.weight.data = rest_of(first.weight.data)
    config = configure({"dataset.dim": 32})
    network = Network(nn.Sequential(first), second)
    subject = TrialSubject(config, network, config.dataset.open(torch.device("cpu")))
    found = FeatureAnsatz().measure(subject).values
    return found["ansatz_correlation"], found["null_ansatz_correlation"]


def test_balanced_layers_obey_it_unrelated_ones_score_the_null_and_opposed_ones_fail():
    balanced, null = planted(lambda w: w.T)
    assert balanced == pytest.approx(1, abs=0.002)
    assert 0.7 < null < 0.95
    turn = torch.tensor(stats.ortho_group.rvs(32, random_state=2)).float()
    assert planted(lambda w: w.T @ turn) == pytest.approx((null, null), abs=0.03)
    assert planted(lambda w: (w @ w.T).inverse())[0] < 0.5


def test_a_lone_layer_or_one_that_is_too_wide_gets_a_note_and_no_value():
    for parameters, options in (({"encoder": "linear"}, {}), ({}, {"widest": 8})):
        config = configure(parameters | {"steps": 0})
        (result,) = train([config], analysers={"feature_ansatz": {"samples": 32} | options})
        assert "ansatz_correlation" not in result.metrics
        assert "no layer before the last" in " ".join(result.notes)
