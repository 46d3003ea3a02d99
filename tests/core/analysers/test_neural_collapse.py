"""Neural collapse and the laws of depth: planted truths, literal formulas and unrelated cases."""

import math

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from torch import nn

from cltheory_core import Network, analyze, configure, train
from cltheory_core.analysers.layers.depth_laws import DepthLaws, depth_findings, representations
from cltheory_core.analysers.layers.neural_collapse import NeuralCollapse
from cltheory_core.analysers.subject import TrialSubject
from cltheory_core.data.arrays import Arrays
from cltheory_core.theory.layers import collapse_penalty
from cltheory_core.training.learners import build_learner

C, D = 5, 12
RANDOM = np.random.default_rng(0)
ETF = (np.eye(C) - 1 / C) @ np.linalg.qr(RANDOM.standard_normal((D, C))).Q.T
LABELS = np.arange(1000) % C
NOISE = RANDOM.standard_normal((1000, D))
DEEP = {"objective": "squared_error", "dataset": "orthonormal", "encoder": "deep_linear", "d": 64}
DEEP |= {"dataset.per_class": 8}
DESCENT = {"N": 32, "augmentation_strength": 0, "optimiser": "sgd", "momentum": 0}


def measured(analyser, x, labels=LABELS, classifier=None, backbone=None):
    """With `x` as both splits, and as the embedding unless there is a backbone."""
    x = x.astype(np.float32)
    parameters = {"objective": "supervised", "dataset": "own", "dataset.standardise": False, "d": D}
    config = configure(parameters, datasets={"own": Arrays(x, x, labels, labels)})
    source = config.dataset.open(torch.device("cpu"))
    learner = build_learner(config, source.moments)
    learner.network = Network(backbone or nn.Identity(), nn.Identity())
    with torch.no_grad():
        if classifier is not None:
            learner.classifier.weight.copy_(torch.tensor(classifier))
            learner.classifier.bias.zero_()
        subject = TrialSubject(config, learner.network.eval(), source, learner=learner)
        return analyser.measure(subject).finite()


def scatters(x, labels):
    means = np.array([x[labels == c].mean(axis=0) for c in np.unique(labels)])
    residuals = x - means[labels]
    return means, residuals.T @ residuals / len(x)


def test_an_exact_simplex_with_its_own_classifier_has_collapsed():
    found = measured(NeuralCollapse(), 3 * ETF[LABELS], classifier=7 * ETF).values
    assert len(found) == 12
    assert found == pytest.approx(dict.fromkeys(found, 0), abs=1e-6)


def test_a_shift_and_unequal_classes_leave_a_simplex_a_simplex():
    labels = np.minimum(np.arange(1000) % 11, C - 1)
    found = measured(NeuralCollapse(), ETF[labels] + 2, labels, classifier=ETF).values
    assert [found[n] for n in ("nc1", "nc2_norms", "nc2_angles", "nc3")] == pytest.approx(
        [0] * 4, abs=1e-5
    )


def test_unrelated_embeddings_and_weights_have_not():
    found = measured(NeuralCollapse(), NOISE).values
    assert found["nc1"] > 50
    assert found["nc2_angles"] > 0.1
    assert found["nc3"] == pytest.approx(math.sqrt(2), abs=0.2)
    assert found["nc4"] > 0.5


def test_each_figure_is_the_papers_formula():
    random = np.random.default_rng(1)
    x, weights = random.standard_normal((C, D))[LABELS] + 2 * NOISE, random.standard_normal((C, D))
    means, within = scatters(x, LABELS)
    m = means - x.mean(axis=0)
    norms, predicted = np.linalg.norm(m, axis=1), (x @ weights.T).argmax(axis=1)
    nearest = np.array([np.linalg.norm(row - means, axis=1).argmin() for row in x])
    expected = {
        "nc1": np.trace(within @ np.linalg.pinv(m.T @ m / C, rcond=1e-9)) / C,
        "nc2_norms": norms.std() / norms.mean(),
        "nc2_angles": np.abs(1 - pdist(m, "cosine") + 1 / (C - 1)).mean(),
        "nc3": np.linalg.norm(weights / np.linalg.norm(weights) - m / np.linalg.norm(m)),
        "nc4": (predicted != nearest).mean(),
        "classifier_error": (predicted != LABELS).mean(),
    }
    found = measured(NeuralCollapse(), x, classifier=weights).values
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_a_constant_embedding_is_not_taken_for_a_collapse():
    found = measured(NeuralCollapse(), np.ones((1000, D)))
    assert "nc1" not in found.values
    assert "means coincide" in found.notes[0].text


def test_given_embeddings_get_the_figures_that_need_no_classifier():
    found = analyze(ETF[LABELS], labels=LABELS, analysers={"neural_collapse": {}}).metrics
    assert found["nc2_angles"] == pytest.approx(0, abs=1e-6)
    assert not {"nc3", "nc1:train"} & found.keys()
    x = (ETF[LABELS] + NOISE).astype(np.float32)
    given = analyze(x, labels=LABELS, analysers={"neural_collapse": {}}).metrics["nc1"]
    assert given == pytest.approx(measured(NeuralCollapse(), x).values["nc1"])


def penalty(z, labels):
    z = torch.tensor(z, requires_grad=True)
    value = collapse_penalty(z, torch.tensor(labels), C)
    assert torch.autograd.grad(value, z)[0].isfinite().all()
    return value.item()


def test_the_regulariser_is_zero_on_a_simplex_whichever_classes_a_batch_has():
    for labels in (LABELS, LABELS[LABELS < 3], np.array([0, 0, 0, 4]), np.array([2, 2])):
        assert penalty(5 * ETF[labels] + 1, labels) == pytest.approx(0, abs=1e-12)


def test_the_regulariser_is_its_literal_formula_at_any_scale():
    x = RANDOM.standard_normal((C, D))[LABELS] + NOISE
    means, within = scatters(x, LABELS)
    simplex = np.eye(C) - 1 / C
    gram = (means - means.mean(axis=0)) @ (means - means.mean(axis=0)).T
    distance = np.linalg.norm(gram / np.linalg.norm(gram) - simplex / math.sqrt(C - 1))
    expected = np.trace(within) / x.var(axis=0).sum() + distance**2
    assert [penalty(s * x, LABELS) for s in (1e-2, 1, 1e4)] == pytest.approx([expected] * 3)
    assert penalty(np.zeros((1000, D)), LABELS) == pytest.approx(1)


def test_the_regulariser_hastens_collapse_and_is_off_by_default():
    plain = {"objective": "supervised", "dataset": "digits", "encoder": "mlp", "mlp.width": 32}
    plain |= {"augmentation_strength": 0, "steps": 200, "learning_rate": 0.01}
    off, zero, on = (
        configure(plain | ({} if w is None else {"supervised.collapse_weight": w}))
        for w in (None, 0, 1)
    )
    assert off.fingerprint == zero.fingerprint != on.fingerprint
    without, within = (r.metrics for r in train([off, on], analysers={"neural_collapse": {}}))
    for name in ("nc1:train", "nc2_angles:train"):
        assert within[name] < without[name] / 3
    assert "train.collapse_penalty" in within.keys() - without.keys()


def test_layers_that_each_halve_the_scatters_width_compress_by_a_quarter():
    noise = NOISE * (np.arange(D) >= C)
    noise -= scatters(noise, LABELS)[0][LABELS]
    layers = [nn.Linear(D, D, bias=False) for _ in range(4)]
    for layer in layers:
        layer.weight.data = torch.diag(torch.where(torch.arange(D) < C, 1, 0.5))
    x = np.eye(D)[LABELS] + noise
    found = measured(DepthLaws(), x, backbone=nn.Sequential(*layers)).values
    first = noise.var(axis=0).sum() / (1 - 1 / C)
    assert [found[f"compression:layer{depth}"] for depth in range(5)] == pytest.approx(
        [first / 4**depth for depth in range(5)], rel=1e-5
    )
    assert (found["compression_ratio"], found["compression_r2"]) == pytest.approx((0.25, 1))
    assert (found["discrimination"], found["discrimination_r2"]) == pytest.approx((1, 0), abs=1e-6)


def test_a_convolutions_feature_map_counts_whole():
    torch.manual_seed(0)
    first = nn.Sequential(nn.Unflatten(1, (1, 3, 4)), nn.Conv2d(1, 3, 2), nn.ReLU(inplace=True))
    x = RANDOM.standard_normal((C, D))[LABELS] + NOISE
    backbone = nn.Sequential(first, nn.Conv2d(3, 2, 1), nn.Flatten())
    found = measured(DepthLaws(), x, backbone=backbone).values
    h = first(torch.tensor(x).float()).flatten(1).detach().double().numpy()
    means, within = scatters(h, LABELS)
    compression = np.trace(within) / means.var(axis=0).sum()
    assert found["compression:layer1"] == pytest.approx(compression, rel=1e-5)
    assert found["discrimination:layer1"] == pytest.approx(pdist(means, "cosine").min(), rel=1e-4)


def test_a_shortcut_adds_no_depth():
    config = configure({"dataset": "digits", "encoder": "resnet18"})
    network = build_learner(config, config.dataset.open(torch.device("cpu")).moments).network
    with torch.no_grad():  # 17 convolutions and the projector's 2 layers, and then z.
        assert len(representations(network.eval(), torch.rand(3, 1, 8, 8))) == 20


def test_a_layer_whose_input_is_not_of_samples_adds_no_depth():
    class Biased(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.layer = nn.Linear(2, D), nn.Linear(D, D)

        def forward(self, x):
            return self.layer(x) + self.table(torch.ones(3, 2)).mean(dim=0)

    found = measured(DepthLaws(), NOISE[:129], LABELS[:129], backbone=Biased()).values
    assert ("compression:layer1" in found, "compression:layer2" in found) == (True, False)


def test_the_fits_find_planted_laws_and_score_noise_low():
    depths = torch.arange(40, dtype=torch.double)
    found = depth_findings(5 * 0.8**depths, 0.1 + 0.02 * depths).values
    names = ("compression_ratio", "compression_r2", "discrimination_slope", "discrimination_r2")
    assert [found[name] for name in names] == pytest.approx([0.8, 1, 0.02, 1])
    found = depth_findings(*torch.tensor(np.random.default_rng(0).uniform(size=(2, 40)))).values
    assert max(found["compression_r2"], found["discrimination_r2"]) < 0.15


def test_a_deep_linear_network_compresses_at_the_rate_that_its_weights_imply():
    recipe = {"deep_linear.depth": 3, "dataset.noise": 0, "learning_rate": 0.5, "steps": 600}
    (result,) = train([configure(DEEP | DESCENT | recipe)], analysers={"depth_laws": {}})
    # Four balanced matrices share a gain of sqrt(8) along each class, and leave the rest at 0.3.
    assert result.metrics["compression_ratio:train"] == pytest.approx(0.3**2 / 8**0.25, rel=0.02)
    assert result.metrics["compression_r2:train"] > 0.9999
    assert result.control["compression_ratio:train"] == pytest.approx(1)
    assert result.metrics["compression_ratio"] > 0.9  # Held-out samples' classes are arbitrary.
