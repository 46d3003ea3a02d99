"""The objectives that learn a contexture, and the analysers that say whether they have."""

import numpy as np
import pytest
import torch
from scipy import linalg

from cltheory_core import Batch, DataInfo, Network, analyze, configure, train
from cltheory_core.analysers.contexture.contexture import Contexture
from cltheory_core.analysers.contexture.exact_span import ExactSpan
from cltheory_core.analysers.subject import TrialSubject, Unmeasurable
from cltheory_core.data.arrays import Arrays
from cltheory_core.objectives.laplacian_eigenmaps import eigenmap_terms
from cltheory_core.objectives.spectral_contrastive import spectral_contrastive
from cltheory_core.objectives.squared_error import SquaredError
from tests.draws import seeded

CPU = torch.device("cpu")
CHANNEL = {"dataset.dim": 2, "augmentation_strength": 1, "gaussian_channel.scales": "0.19+0.51"}
ANGLES = torch.arange(90) * 2 * torch.pi / 90
CIRCLE = torch.stack([ANGLES.cos(), ANGLES.sin()], dim=1).numpy()
THIRDS = np.arange(90) // 30
DATA = {"ring": Arrays(CIRCLE, CIRCLE[::2].copy(), THIRDS, THIRDS[::2].copy())}
RING = {"dataset": "ring", "augmentation": "knn", "knn.k": 11, "augmentation_strength": 1, "N": 64}


class Planted(torch.nn.Module):
    def __init__(self, functions):
        super().__init__()
        self.functions = functions

    def forward(self, x):
        return torch.stack(self.functions(*x.T), dim=1)


def measured(parameters, functions, samples=65536, **options):
    network = Network(Planted(functions), torch.nn.Identity())
    d = network(torch.zeros(1, parameters.get("dataset.dim", 2))).shape[1]
    config = configure(parameters | {"d": d}, datasets=DATA)
    subject = TrialSubject(config, network, config.dataset.open(CPU))
    spectrum = Contexture(samples=samples).measure(subject)
    span = ExactSpan(samples=samples, **options).measure(subject)
    return spectrum.values | span.values, " ".join(map(str, spectrum.notes + span.notes))


def pairs(n=40, d=5):
    shared, *noises = torch.randn(3, n, d, generator=seeded(), dtype=torch.double)
    return torch.stack([shared + noise * torch.linspace(0.1, 1, d) + 2 for noise in noises])


def test_the_spectral_loss_is_its_sum_over_pairs():
    first, second = (z := pairs()) - z.mean(dim=(0, 1))
    strangers = [(a @ b) ** 2 for i, a in enumerate(first) for j, b in enumerate(second) if i != j]
    expected = (
        -np.mean([a @ b for a, b in zip(first, second, strict=True)]) + np.mean(strangers) / 2
    )
    assert float(spectral_contrastive(z)) == pytest.approx(expected)


def test_the_eigenmap_loss_is_the_mean_eigenvalue_in_any_basis_and_a_collapse_gains_nothing():
    z = pairs()
    gaps, c = (z[0] - z[1]).numpy(), np.cov(z.flatten(0, 1).T, bias=True)
    values = linalg.eigvalsh(gaps.T @ gaps / 80, c)
    expected = values.mean(), np.square(c - np.eye(5)).sum() / 5
    assert eigenmap_terms(z) == pytest.approx(expected, rel=1e-5)
    mixed = z @ torch.randn(5, 5, generator=seeded(1), dtype=torch.double)
    assert eigenmap_terms(mixed)[0] == pytest.approx(values.mean(), rel=1e-4)
    one = float(eigenmap_terms(z[..., :1])[0])
    assert eigenmap_terms(z[..., [0] * 5])[0] == pytest.approx((one + 4) / 5, rel=1e-5)


@pytest.mark.parametrize("classes", [3, None])
def test_squared_error_is_torchs_against_the_one_hot_class_or_the_target(classes):
    network, z = Network(torch.nn.Identity(), torch.nn.Identity()), pairs().float()
    learner = SquaredError().build(network, 5, DataInfo((5,), classes, regression=not classes))
    labels = torch.arange(40) % 3 if classes else torch.linspace(0, 9, 40)
    targets = torch.eye(3)[labels] if classes else labels[:, None]
    expected = torch.nn.functional.mse_loss(learner.head(z), targets.expand(2, -1, -1))
    found = learner(Batch(z, labels, None))["train.loss"]
    torch.testing.assert_close(found, expected * (classes or 1))


def test_the_channels_planted_functions_score_fully_in_any_basis():
    found, words = measured(CHANNEL, lambda a, b: [a + b + 3, a * a - b, a**3, 5 * b])
    learned, exact = ([found[f"{name}:{k}"] for k in range(1, 5)] for name in ("s2", "exact_s2"))
    assert exact == pytest.approx([0.81, 0.6561, 0.531441, 0.49])
    assert learned == pytest.approx(exact, abs=0.02)
    assert (found["cca_r2"], found["mutual_knn"]) == pytest.approx((1, 1), abs=1e-3)
    assert found["spectral_gap"] == pytest.approx(0.49 - 0.81**4)
    assert "contexture: d is too small" in words


def test_a_missing_function_costs_its_share_and_a_wide_embedding_is_cut_to_its_best():
    found, words = measured(CHANNEL, lambda a, b: [a, b * b])
    assert (found["cca_r2"], found["s2_error"]) == pytest.approx((0.5, 0.6561 - 0.49**2), abs=0.02)
    assert found["mutual_knn"] < 0.5
    assert "Top functions are missed" in words
    assert measured(CHANNEL, lambda a, b: [b, a * a, a * b, a], top=2)[0]["cca_r2"] > 0.995


def test_any_of_the_tied_functions_will_do_but_none_stands_in_for_a_better_one():
    tied = {"dataset.dim": 4, "augmentation_strength": 1, "gaussian_channel.scales": "0.5+0.6"}
    found, words = measured(tied, lambda a, b, c, e: [a, c - e])
    assert (found["cca_r2"], found["spectral_gap"]) == pytest.approx((1, 0.4 - 0.25), abs=1e-3)
    assert found["swappable_functions"] == 0
    near = tied | {"gaussian_channel.scales": "0.5+0.501+0.502+0.503"}
    assert measured(near, lambda a, b, c, e: [c, e])[0]["swappable_functions"] == 2
    assert "functions 2 to 4 are tied" in words
    assert measured(tied, lambda a, b, c, e: [b, c])[0]["cca_r2"] == pytest.approx(0.5, abs=0.01)
    with pytest.raises(Unmeasurable, match="with ties"):
        measured({"dataset.dim": 40}, lambda *x: [*x[:2]], samples=256)


@pytest.mark.parametrize(
    ("functions", "spanned", "redundant", "start"),
    [
        (lambda a, b: [0 * a + 3] * 4, 0, 4, "Collapsed: the embedding is a constant"),
        (lambda a, b: [a, 2 * a, -a, a + 1], 1, 3, "Collapsed: the embedding spans only 1"),
        (lambda a, b: [a, a * a, b, a + b], 3, 1, "Redundant: 1 of the 4"),
        (lambda a, b: [a, a * a, b, (40 * b).sin()], 4, 1, "Redundant: 1 of the 4"),
    ],
)
def test_the_diagnosis_names_a_collapse_and_redundancy(functions, spanned, redundant, start):
    found, words = measured(CHANNEL, functions)
    assert (found["spanned_dimensions"], found["redundant_dimensions"]) == (spanned, redundant)
    assert start in words
    assert found["cca_r2"] == pytest.approx((4 - redundant) / 4, abs=0.01)


def test_an_encoder_that_leaves_out_only_weak_functions_is_sound():
    assert "Sound" in measured({"dataset.dim": 2, "augmentation_strength": 0.7}, lambda *x: x)[1]


@pytest.mark.parametrize("strength", [1, 0.4])
def test_neighbours_on_a_ring_have_the_dirichlet_kernels_spectrum_and_waves_for_functions(strength):
    ring = RING | {"augmentation_strength": strength}
    found, _ = measured(ring, lambda x, y: [x, y, x * y, x * x])
    gains = [np.sin(11 * np.pi * k / 90) / (11 * np.sin(np.pi * k / 90)) for k in (1, 1, 2, 2)]
    expected = [(1 - strength + strength * gain) ** 2 for gain in gains]
    for name in ("s2", "exact_s2"):
        assert [found[f"{name}:{k}"] for k in range(1, 5)] == pytest.approx(expected, abs=1e-6)
    assert (found["cca_r2"], found["mutual_knn"]) == pytest.approx((1, 1))
    for name in ("input_cca_r2", "input_mutual_knn"):
        assert found.get(name) == (pytest.approx(1) if strength == 1 else None)
    if strength == 1:  # The second wave folds the ring, and so makes false neighbours.
        assert 0.3 < measured(ring, lambda x, y: [x * y, x * x])[0]["input_mutual_knn"] < 0.6
    assert measured(ring, lambda x, y: [x * y, x * x])[0]["cca_r2"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    "objective", ["spectral_contrastive", "laplacian_eigenmaps", "vicreg", "squared_error"]
)
def test_each_objective_learns_the_span_of_the_labels(objective):
    labels = {"dataset": "ring", "augmentation": "same_label", "augmentation_strength": 1, "d": 2}
    recipe = {"mlp.width": 64, "N": 90, "steps": 500, "learning_rate": 0.01, "schedule": "cosine"}
    config = configure(labels | recipe | {"objective": objective}, datasets=DATA)
    (result,) = train([config], analysers={"exact_span": {"top": 5}, "contexture": {}})
    assert result.metrics["cca_r2"] > 0.95 > 0.75 > result.control["cca_r2"]
    assert (result.metrics["compared_functions"], result.metrics["exact_s2:2"]) == pytest.approx(
        (2, 1)
    )


def test_the_spectrum_of_given_embeddings_is_scored_on_rows_that_it_was_not_fitted_to():
    shared, *noises = torch.randn(3, 2000, 100, generator=seeded())
    shared[:, 1:] = 0
    z, views = (3 * shared + noise for noise in noises)
    (section,) = analyze(z, views=views, analysers={"contexture": {}}).sections
    found = {figure.metric: figure.value for figure in section.figures}
    assert [found["s2:1"], found["s2:2"]] == pytest.approx([0.9, 0], abs=0.1)
    assert found["redundant_dimensions"] >= 98


def test_a_sum_over_the_training_split_is_never_stored_as_validation_or_test():
    roomy = {"ring": Arrays(CIRCLE, CIRCLE.copy())}
    config = configure(RING | {"d": 2, "steps": 1}, datasets=roomy)
    (result,) = train([config], analysers={"contexture": {"validation": True}})
    assert [name for name in result.metrics if name.startswith("s2_error")] == ["s2_error"]
    assert any("on validation data" in note and "training split" in note for note in result.notes)


def test_a_diagnosis_that_holds_on_validation_data_too_is_given_once():
    config = configure(CHANNEL | {"d": 2, "steps": 1, "encoder": "linear"})
    (result,) = train([config], analysers={"contexture": {"validation": True}})
    assert "s2_error:validation" in result.metrics
    assert sum(note.startswith("step 1") and "contexture:" in note for note in result.notes) == 1


@pytest.mark.parametrize("strengths", [(0, 0.5), (0.5, 0)])
def test_a_member_at_strength_zero_costs_the_rest_of_its_pack_no_span(strengths):
    shared = {"objective": "spectral_contrastive", "dataset.dim": 4, "d": 2, "steps": 1}
    configs = [configure(shared | {"augmentation_strength": one}) for one in strengths]
    results = dict(zip(strengths, train(configs, analysers={"exact_span": {}}), strict=True))
    assert "cca_r2" in results[0.5].metrics
    assert "cca_r2" not in results[0].metrics
    assert any("augmentation_strength above 0" in note for note in results[0].notes)
