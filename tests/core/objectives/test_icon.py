"""Each preset of I-Con, against an independent implementation of its classical loss."""

import math

import numpy as np
import pytest
import torch
from scipy import optimize, special, stats
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.manifold import _t_sne, spectral_embedding
from sklearn.neighbors import kneighbors_graph
from torch import nn
from torch.nn.functional import cross_entropy, normalize

from cltheory_core import Batch, InvalidInput, Network, analyze, configure, train
from cltheory_core.analysers.general.clustering import Clustering, matched_accuracy
from cltheory_core.analysers.subject import TrialSubject
from cltheory_core.data.arrays import Arrays
from cltheory_core.data.base import DataInfo
from cltheory_core.objectives.icon.objective import Icon
from cltheory_core.objectives.icon.presets import PRESETS
from cltheory_core.objectives.ntxent import ntxent
from cltheory_core.theory.icon import (
    bernoulli_kl,
    fuzzy_neighbours,
    squared_distances,
    umap_log_odds,
)

N = 60
RANDOM = np.random.default_rng(0)
LABELS = np.arange(N) % 3
X = 1.5 * RANDOM.standard_normal((3, 5))[LABELS] + RANDOM.standard_normal((N, 5))
Z, PAIRS = RANDOM.standard_normal((N, 3)), RANDOM.standard_normal((2, N, 3))
OTHERS = ~np.eye(N, dtype=bool)
DIGITS = {"objective": "icon", "dataset": "digits", "encoder": "mlp", "mlp.width": 64}


class Given(nn.Module):
    def __init__(self, z):
        super().__init__()
        self.z = torch.tensor(z).flatten(0, -2)

    def forward(self, x):
        return self.z


def learner_and_loss(network, **options):
    icon, x = Icon(**options), torch.tensor(X)
    learner = icon.build(network, 3, DataInfo((5,), classes=3)).double()
    views = x.expand(2 if icon.batch_recipe().views else 1, -1, -1)
    side = icon.batch_side_input(x, nn.Identity(), 3, None)
    return learner, learner(Batch(views, torch.tensor(LABELS), side))["train.loss"].item()


def loss(z, **options):
    return learner_and_loss(Network(Given(z), nn.Identity()), **options)[1]


def at_perplexity(perplexity):
    def row(distances):
        def law(log_precision):
            return special.softmax(-distances * math.exp(log_precision))

        return law(optimize.brentq(lambda b: stats.entropy(law(b)) - math.log(perplexity), -9, 9))

    return np.array([row(distances) for distances in off_diagonal(cdist(X, X, "sqeuclidean"))])


@pytest.fixture
def umap(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # Compiling would take half a minute.
    return pytest.importorskip("umap.umap_")


@pytest.mark.parametrize(("k", "min_dist"), [(5, 0), (15, 0.1), (30, 0.8)])
def test_umap_is_the_cross_entropy_of_umap_learns_graph_and_kernel(umap, k, min_dist):
    graph = umap.fuzzy_simplicial_set(cdist(X, X), k, 0, "precomputed")[0].toarray()
    a, b = umap.find_ab_params(1, min_dist)
    p, q = off_diagonal(graph).astype(float), 1 / (1 + a * off_diagonal(cdist(Z, Z)) ** (2 * b))
    expected = (special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)).sum() / N
    assert loss(Z, preset="umap", k=k, min_dist=min_dist) == pytest.approx(expected, rel=1e-4)


def test_umaps_graph_is_umap_learns_where_points_coincide_and_its_gradient_is_finite(umap):
    x = np.concatenate([X, X[:1]])
    ours = fuzzy_neighbours(torch.tensor(x), 15).numpy()
    theirs = umap.fuzzy_simplicial_set(cdist(x, x), 15, 0, "precomputed")[0].toarray()
    assert ours[[0, -1]] == pytest.approx(theirs[[0, -1]], abs=1e-4)
    z = torch.zeros(N + 1, 2, requires_grad=True)
    odds = umap_log_odds(squared_distances(z), 0.1)
    bernoulli_kl(torch.tensor(ours), odds, ~torch.eye(N + 1, dtype=bool)).backward()
    assert z.grad.isfinite().all()


def off_diagonal(matrix):
    return matrix[OTHERS].reshape(N, N - 1)


def soft_k_means(points, shares):
    centres = shares.T @ points / shares.sum(axis=0)[:, None]
    return (shares * cdist(points, centres, "sqeuclidean")).sum()


def clustering_loss(points, distortion, shares, bandwidth):
    """Distortion over N sigma^2, less an entropy, plus a constant."""
    variance = bandwidth**2 * cdist(points, points, "sqeuclidean").mean()
    constant = special.logsumexp(cdist(points, points, "sqeuclidean") / (-2 * variance), axis=1)
    entropy = stats.entropy(shares / shares.sum(axis=0) @ shares.T, axis=1)
    return distortion / (N * variance) - entropy.mean() + constant.mean()


def test_infonce_is_simclrs_loss():
    u, v = normalize(torch.tensor(PAIRS), dim=-1)
    views = torch.cat([u, v])
    logits = (views @ views.T / 0.2).fill_diagonal_(-torch.inf)
    literal = cross_entropy(logits, torch.arange(2 * N).roll(N))
    assert loss(PAIRS, temperature=0.2) == pytest.approx(literal.item())
    assert literal == pytest.approx(ntxent(u, v, 0.2))


def test_supcon_is_khoslas_loss_less_the_log_of_the_positives():
    u, labels, terms = normalize(torch.tensor(PAIRS).flatten(0, 1)).numpy(), [*LABELS] * 2, []
    for i in range(2 * N):
        others = [j for j in range(2 * N) if j != i]
        total = sum(math.exp(u[i] @ u[j] / 0.5) for j in others)
        positives = [j for j in others if labels[j] == labels[i]]
        terms.append(-np.mean([math.log(math.exp(u[i] @ u[j] / 0.5) / total) for j in positives]))
    assert loss(PAIRS, preset="supcon") == pytest.approx(np.mean(terms) - math.log(39))


@pytest.mark.parametrize(
    ("preset", "kernel"), [("sne", lambda s: np.exp(-s)), ("tsne", lambda s: 1 / (1 + s))]
)
def test_sne_and_tsne_are_the_mean_divergence_of_each_points_neighbours(preset, kernel):
    q = kernel(off_diagonal(cdist(Z, Z, "sqeuclidean")))
    expected = stats.entropy(at_perplexity(7), q, axis=1).mean()
    assert loss(Z, preset=preset, perplexity=7) == pytest.approx(expected, rel=1e-5)


def test_joint_tsne_is_scikit_learns():
    p = _t_sne._joint_probabilities(squareform(pdist(X, "sqeuclidean")), 7, verbose=0)
    expected, _ = _t_sne._kl_divergence(Z.ravel(), p, 1, N, 3)
    assert loss(Z, preset="tsne", perplexity=7, joint=True) == pytest.approx(expected, rel=1e-4)
    assert loss(Z, preset="tsne", perplexity=7) != pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("debias", [0, 0.3])
def test_cross_entropy_is_torchs_and_debiasing_is_its_label_smoothing(debias):
    network = Network(Given(PAIRS), nn.Identity())
    learner, found = learner_and_loss(network, preset="cross_entropy", debias=debias)
    logits, labels = learner.classifier(network(None)), torch.tensor(LABELS).repeat(2)
    smoothed = cross_entropy(logits, labels, label_smoothing=debias).item()
    entropy = stats.entropy([1 - 2 * debias / 3, debias / 3, debias / 3])
    assert found == pytest.approx(smoothed - entropy)


def test_debiasing_spreads_over_the_other_points_alone():
    q = np.exp(-off_diagonal(cdist(Z, Z, "sqeuclidean")))
    expected = stats.entropy(0.6 * at_perplexity(7) + 0.4 / (N - 1), q, axis=1).mean()
    assert loss(Z, preset="sne", perplexity=7, debias=0.4) == pytest.approx(expected, rel=1e-5)


def test_pca_tends_to_log_n_less_the_projected_variance():
    network = Network(nn.Linear(5, 3, bias=False), nn.Identity())
    _, found = learner_and_loss(network, preset="pca", bandwidth=100)
    basis = np.linalg.qr(network.backbone.weight.detach().numpy().T).Q
    variance = 100**2 * cdist(X, X, "sqeuclidean").mean()
    kept = (X @ basis).var(axis=0).sum()
    assert (math.log(N) - found) * variance == pytest.approx(kept, rel=1e-3)


def test_the_pca_preset_trains_to_scikit_learns_subspace():
    recipe = {"icon.preset": "pca", "d": 3, "N": 256, "learning_rate": 0.03, "schedule": "cosine"}
    config = configure({"objective": "icon", "dataset": "digits"} | recipe)
    (weight,) = train([config], analysers={})[0].network.parameters()
    axes = PCA(3).fit(config.dataset.arrays().x_train.reshape(-1, 64)).components_
    weight = weight.detach().numpy()
    assert weight @ weight.T == pytest.approx(np.eye(3), abs=1e-5)
    assert np.linalg.svd(weight @ axes.T).S.min() > 0.99


def test_kmeans_is_the_soft_distortion_plus_an_entropy():
    shares = special.softmax(Z, axis=1)
    expected = clustering_loss(X, soft_k_means(X, shares), shares, 0.3)
    assert loss(Z, preset="kmeans", bandwidth=0.3) == pytest.approx(expected)


def test_kmeans_with_hard_clusters_is_scikit_learns_inertia():
    model = KMeans(3, random_state=0, tol=0).fit(X)
    hard = np.eye(3)[model.labels_]
    expected = clustering_loss(X, model.inertia_, hard, 0.2)
    assert loss(100 * hard, preset="kmeans") == pytest.approx(expected)


def test_spectral_is_kmeans_on_scikit_learns_spectral_embedding():
    graph = kneighbors_graph(X, 25, include_self=True).toarray()
    affinity = (graph + graph.T) / 2
    # scikit-learn drops self-loops, so its embedding is only near this one.
    degrees = affinity.sum(axis=1)
    vectors = np.linalg.eigh(np.eye(N) - affinity / np.sqrt(np.outer(degrees, degrees)))[1][:, :3]
    points = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    theirs = spectral_embedding(affinity, n_components=3, drop_first=False, random_state=0)
    theirs /= np.linalg.norm(theirs, axis=1, keepdims=True)
    assert pdist(points) == pytest.approx(pdist(theirs), abs=0.05)
    shares = special.softmax(Z, axis=1)
    expected = clustering_loss(points, soft_k_means(points, shares), shares, 0.4)
    assert loss(Z, preset="spectral", k=25) == pytest.approx(expected)


def test_infonce_clustering_is_its_literal_sum():
    f, terms = special.softmax(Z, axis=1), []
    for i, neighbours in enumerate(cdist(X, X).argsort(axis=1)[:, :4]):
        chances = [sum(f[i, c] * f[j, c] / f[:, c].sum() for c in range(3)) for j in neighbours]
        terms.append(sum(math.log(1 / 4 / chance) / 4 for chance in chances))
    assert loss(Z, preset="infonce_clustering", k=4) == pytest.approx(np.mean(terms))


@pytest.mark.parametrize("preset", ["infonce_clustering", "kmeans", "spectral"])
def test_clustering_prefers_the_classes_to_either_trivial_answer(preset):
    # Soft, since the classes overlap a little and a certain mistake costs without limit.
    classes, uniform, single = 4 * np.eye(3)[LABELS], np.zeros((N, 3)), 30 * np.eye(3)[[0] * N]
    assert loss(classes, preset=preset) < min(loss(z, preset=preset) for z in (uniform, single))


def test_infonce_clustering_finds_three_quarters_of_the_digits_without_labels():
    recipe = {"icon.preset": "infonce_clustering", "icon.debias": 0.5, "learning_rate": 3e-3}
    configs = [configure(DIGITS | recipe | {"d": 10, "N": 256}, seed=seed) for seed in range(3)]
    results = train(configs, analysers={"clustering": {}})
    assert np.mean([result.metrics["matched_accuracy"] for result in results]) > 0.75
    assert max(result.control["matched_accuracy"] for result in results) < 0.35


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_trains_in_a_pack_as_it_does_alone(preset):
    recipe = {"icon.preset": preset, "d": 3, "N": 40, "steps": 6, "optimiser": "sgd"}
    encoder = {"encoder": "linear", "learning_rate": 0.05}
    parameters = {"objective": "icon", "dataset": "digits"} | recipe | encoder
    configs = [configure(parameters, seed=seed) for seed in (0, 1)]
    assert configure(configs[0].parameters).fingerprint == configs[0].fingerprint
    packed, (alone,) = train(configs, analysers={})[1], train(configs[1:], analysers={})
    assert packed.metrics == pytest.approx(alone.metrics, rel=1e-4)
    torch.testing.assert_close(packed.network.state_dict(), alone.network.state_dict())


@pytest.mark.parametrize(
    ("parameters", "field"),
    [
        ({"icon.q": "prototypes"}, "icon.q"),
        ({"icon.p": "identity"}, "icon.p"),
        ({"icon.preset": "kmeans", "icon.q": "clusters"}, "icon.q"),
        ({"icon.preset": "sne", "icon.q": "inputs"}, "icon.q"),
        ({"icon.preset": "tsne", "N": 30}, "icon.perplexity"),
        ({"icon.preset": "spectral", "N": 10, "d": 2}, "icon.k"),
        ({"icon.preset": "pca", "encoder": "mlp"}, "encoder"),
        ({"icon.preset": "pca", "dataset.dim": 8}, "d"),
        ({"icon.preset": "supcon"}, "objective"),
        ({"icon.preset": "sne", "temperature": 0.1}, "temperature"),
        ({"icon.preset": "kmeans", "augmentation": "masking"}, "augmentation"),
    ],
)
def test_what_does_not_go_together_is_refused(parameters, field):
    with pytest.raises(InvalidInput) as caught:
        configure({"objective": "icon"} | parameters)
    assert [problem.field for problem in caught.value.problems] == [field]


def test_matching_is_one_to_one():
    labels = np.array([0, 0, 0, 0, 1, 1])
    assert matched_accuracy(1 - labels, labels) == 1
    assert matched_accuracy(np.array([0, 0, 1, 1, 2, 2]), labels) == pytest.approx(4 / 6)
    assert matched_accuracy(np.zeros(6, dtype=int), labels) == pytest.approx(4 / 6)


@pytest.mark.parametrize(("spread", "accuracy", "nmi"), [(10, 1, 1), (0, 0.27, 0)])
def test_the_clustering_analyser_finds_planted_classes_and_no_others(spread, accuracy, nmi):
    labels = np.arange(5000) % 4
    z = spread * np.eye(4)[labels] + np.random.default_rng(0).standard_normal((5000, 4))
    found = analyze(z, labels=labels, analysers={"clustering": {}}).metrics
    assert (found["matched_accuracy"], found["nmi"]) == pytest.approx((accuracy, nmi), abs=0.03)


@pytest.mark.parametrize(
    ("parameters", "by_direction"),
    [
        *(({"objective": name}, True) for name in ("infonce", "simsiam", "byol", "icon")),
        ({"objective": "icon", "icon.preset": "tsne"}, False),
        ({"objective": "vicreg"}, False),
    ],
)
def test_clusters_are_of_directions_just_under_a_loss_of_cosines(parameters, by_direction):
    labels, lengths = np.arange(256) % 2, np.repeat([1, 100], 128)
    x = (lengths[:, None] * np.array([[1, 0.1], [1, -0.1]])[labels]).astype(np.float32)
    data = {"rays": Arrays(x, x, labels, labels)}
    config = configure(parameters | {"dataset": "rays", "d": 2}, datasets=data)
    network = Network(nn.Identity(), nn.Identity())
    found = Clustering().measure(
        TrialSubject(config, network, config.dataset.open(torch.device("cpu")))
    )
    assert found.values["matched_accuracy"] == (1 if by_direction else 0.5)


def test_an_embedding_that_keeps_all_distances_is_trustworthy_and_a_projection_is_not():
    def trust(**parameters):
        config = configure({"encoder": "deep_linear", "d": 2, "steps": 0} | parameters)
        return train([config], analysers={"embedding_map": {"samples": 500}})[0].metrics

    assert trust(**{"dataset.dim": 2})["trustworthiness"] == pytest.approx(1)
    assert trust()["trustworthiness"] < 0.6
