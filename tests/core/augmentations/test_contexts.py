"""Contexts, and their exact singular values and functions."""

import itertools
import math

import numpy as np
import pytest
import torch
from numpy.polynomial import hermite_e
from scipy.spatial.distance import cdist, pdist
from scipy.special import softmax

from cltheory_core import InvalidInput, Samples, configure, train
from cltheory_core.augmentations.base import Pipeline
from cltheory_core.configuration.warnings import cautions
from cltheory_core.data.arrays import Arrays
from cltheory_core.theory import contexture
from tests.draws import seeded

CPU = torch.device("cpu")
RANDOM = np.random.default_rng(0)
X = (RANDOM.normal(size=(60, 3)) * [1, 100, 0.01]).astype("float32")
Y = np.arange(60) % 3
TABLE = {"table": Arrays(X[:20], X[20:], Y[:20], Y[20:])}


def pipeline_of(parameters, datasets=TABLE):
    config = configure({"dataset": "table", "N": 8} | parameters, datasets=datasets)
    return Pipeline(config.augmentations, config.dataset.open(CPU))


def expected_transitions(name):
    scaled = (X - X[:20].mean(axis=0)) / X[:20].std(axis=0)
    squares = cdist(scaled, scaled[:20], "sqeuclidean")
    if name == "rbf":
        mean_square = 2 * pdist(scaled[:20], "sqeuclidean").sum() / 20**2
        return softmax(-squares / (2 * 0.2**2 * mean_square), axis=1)
    near = squares.argsort(axis=1).argsort(axis=1) < 4 if name == "knn" else Y[:, None] == Y[:20]
    return near / near.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("name", ["knn", "rbf", "same_label"])
@pytest.mark.parametrize("strength", [1, 0.3])
def test_views_are_drawn_from_the_contexts_definition(name, strength):
    pipeline = pipeline_of({"augmentation": name} | ({"knn.k": 4} if name == "knn" else {}))
    x, y, expected = torch.from_numpy(X), torch.from_numpy(Y), expected_transitions(name)
    assert pipeline.stages[0].transitions(Samples(x, y)) == pytest.approx(expected, abs=1e-5)
    for row in (3, 41):  # One for training, and one held out.
        views = pipeline.view(Samples(x[[row] * 8000], y[[row] * 8000]), strength, seeded())
        shares = (views[:, None] == x).all(dim=2).double().mean(dim=0)
        wanted = strength * np.pad(expected[row], (0, 40)) + (1 - strength) * np.eye(60)[row]
        assert shares == pytest.approx(wanted, abs=0.02)


def test_of_equally_near_neighbours_the_earlier_win_whatever_the_batch():
    grid = np.array([*itertools.product(range(9), repeat=2)], "float32")
    stage = pipeline_of({"augmentation": "knn", "knn.k": 3}, {"table": Arrays(grid, grid)}).stages[
        0
    ]
    expected = np.sort(cdist(grid, grid).argsort(axis=1, kind="stable")[:, :3])
    x = torch.from_numpy(grid)
    for size in (1, 81):
        found = torch.cat([stage.transitions(Samples(some)) for some in x.split(size)])
        assert (found.nonzero()[:, 1].view(81, 3).numpy() == expected).all()


def test_masking_sets_that_share_of_the_features_to_their_mean():
    x = torch.from_numpy(X).repeat(200, 1)
    views = pipeline_of({"augmentation": "masking"}).view(Samples(x), 0.3, seeded())
    hidden = views != x
    assert hidden.double().mean(dim=0) == pytest.approx([0.3] * 3, abs=0.02)
    torch.testing.assert_close(views[hidden], x[:20].mean(dim=0).expand_as(x)[hidden])


def test_the_channel_takes_a_strength_for_each_coordinate():
    config = configure({"dataset.dim": 3, "gaussian_channel.scales": [0.2, 1]})
    x = torch.randn(100_000, 3, generator=seeded(1))
    views = Pipeline(config.augmentations, config.dataset.open(CPU)).view(Samples(x), 0.5, seeded())
    assert (x * views).mean(dim=0).square() == pytest.approx([0.9, 0.5, 0.5], abs=0.02)
    assert views.var(dim=0) == pytest.approx([1, 1, 1], abs=0.02)
    assert config.eta2 == pytest.approx(0.9)


def test_scales_have_one_spelling_and_their_default_changes_no_trial():
    spellings = ("0.2+1", [0.2, 1.0, 1], "0.20, 1", "2e-1 1")
    found = {configure({"gaussian_channel.scales": one}).fingerprint for one in spellings}
    assert len(found) == 1
    assert configure({"gaussian_channel.scales": [1, 1]}).parameters == configure({}).parameters
    assert configure({"gaussian_channel.scales": [1, 1]}).augmentations[0].fingerprinted() == {}


@pytest.mark.parametrize(
    ("parameters", "complaint"),
    [
        *(({"gaussian_channel.scales": bad}, "from 0 to 1") for bad in ("1.5", "", "a", [], "nan")),
        ({"gaussian_channel.scales": "0.1+0.2+0.3", "dataset.dim": 2}, "only 2 coordinates"),
        ({"augmentation": "knn"}, "needs stored samples"),
        ({"augmentation": "knn", "dataset": "table", "N": 8}, "more than the 20 training"),
        ({"objective": "laplacian_eigenmaps", "N": 32}, "needs N > d"),
        ({"objective": "squared_error"}, "needs labelled data"),
    ],
)
def test_a_context_that_cannot_be_is_refused(parameters, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        configure(parameters, datasets=TABLE)


def test_a_finite_contexts_functions_are_the_svds_and_eigenfunctions_of_its_pairs():
    moves = RANDOM.random((7, 9)) ** 4 * (np.arange(9) != 2)  # One a never occurs.
    moves /= moves.sum(axis=1, keepdims=True)
    s2, functions = (t.numpy() for t in contexture.finite_singular_functions(torch.tensor(moves)))
    occurs = (marginal := moves.mean(axis=0)) > 0
    values = np.linalg.svd(moves[:, occurs] / 7 / np.sqrt(marginal[occurs] / 7))[1]
    assert (values[0], *s2[:6]) == pytest.approx(values**2)
    top = functions[:, :6]
    assert top.T @ (marginal[:, None] * top) == pytest.approx(np.eye(6))
    assert marginal @ top == pytest.approx(np.zeros(6))
    assert moves.T @ moves @ top / 7 == pytest.approx(marginal[:, None] * top * s2[:6])


def test_the_channels_spectrum_has_the_check_values_and_misses_no_product():
    found = [s2 for s2, _ in itertools.islice(contexture.hermite_spectrum([0.81, 0.49]), 5)]
    assert found == pytest.approx([0.81, 0.6561, 0.5314, 0.49, 0.4305], abs=5e-5)
    factors = np.array([0.3, 0.6, 0.0, 0.6])
    listed = [*itertools.islice(contexture.hermite_spectrum(factors), 60)]
    every = sorted((factors**k).prod() for k in itertools.product(range(12), repeat=4))
    assert [s2 for s2, _ in listed] == pytest.approx(every[-2:-62:-1])
    assert all(s2 == pytest.approx(factors[[*product]].prod()) for s2, product in listed)
    assert len({tuple(sorted(product)) for _, product in listed}) == 60


def test_hermite_products_are_numpys_at_unit_norm():
    a = torch.randn(9, 3, generator=seeded(), dtype=torch.double)
    he = [hermite_e.hermevander(column, 4).T for column in a.T.numpy()]
    expected = [he[1][1], he[0][4] / 24**0.5, he[2][2] * he[0][1] / 2**0.5]
    found = contexture.hermite_functions(a, [(1,), (0, 0, 0, 0), (2, 2, 0)])
    assert pytest.approx(np.array(expected)) == found.T


def test_tau_is_its_least_value_by_hand_and_infinite_where_nothing_decays():
    s2 = torch.tensor([1, 1, 0.5, 0.1, 0.05], dtype=torch.double)
    assert contexture.usefulness(s2) == (pytest.approx(1 / 0.95 + 2.6 / 2.65), 4)
    assert contexture.usefulness(s2, beta=9, d0=3) == (pytest.approx(2 + 9 * 2 / 2.5), 2)
    assert contexture.usefulness(torch.ones(9))[0] == contexture.usefulness(0 * s2)[0] == math.inf


def test_rounding_past_the_end_of_a_spectrum_does_not_move_taus_dimension():
    s2 = torch.tensor([1, 1, 3e-15, 2e-15, 0, 0], dtype=torch.double)
    assert contexture.usefulness(s2) == (pytest.approx(2), 2)


def test_the_bandwidth_on_images_is_a_share_of_their_true_distances():
    x = (RANDOM.random((30, 4, 4, 1)) / 4 + np.eye(4)[..., None] / 2).astype("float32")
    stage = pipeline_of({"augmentation": "rbf"}, {"table": Arrays(x, x)}).stages[0]
    squares = cdist(*[x.reshape(30, -1)] * 2, "sqeuclidean")
    expected = softmax(-squares / (2 * 0.2**2 * squares.mean()), axis=1)
    assert stage.transitions(stage.points) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("objective", "limited"), [("infonce", True), ("vicreg", False)])
def test_only_a_contexture_may_have_more_dimensions_than_its_input(objective, limited):
    wide = {"objective": objective, "augmentation": "masking", "dataset.dim": 4, "d": 16}
    assert any("dimensions of the input" in c for c in cautions(configure(wide))) == limited


def test_a_contexts_views_are_never_passed_off_as_held_out():
    config = configure({"dataset": "digits", "augmentation": "same_label", "steps": 0})
    assert "no measurement of views is held out" in cautions(config)[0]
    with pytest.raises(InvalidInput, match="needs clean inputs"):
        train([config], analysers={"probe": {"inputs": "augmented"}})
    (result,) = train([config], analysers={"gaussian_model": {}, "exact_span": {}})
    assert {"ood_auroc", "input_cca_r2"}.isdisjoint(result.metrics)
    assert "ood_auroc is withheld" in result.notes[0]
