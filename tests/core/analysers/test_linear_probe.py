import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.metrics import r2_score, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cltheory_core import InvalidInput, configure, train
from cltheory_core.analysers.general import linear_probe
from cltheory_core.analysers.general.linear_probe import PENALTIES, LinearProbe, logistic, ridge
from cltheory_core.analysers.subject import TrialSubject
from cltheory_core.data.arrays import Arrays
from cltheory_core.encoders.base import Network
from tests.draws import seeded


def collinear(n, d):
    """Features on wild scales that share most of their variance, and three scores of them."""
    own = torch.randn(n, d, generator=seeded())
    x = (own + 3 * torch.randn(n, 1, generator=seeded(1))) * torch.logspace(-3, 3, d) + 5
    return x.double(), own[:, :3] + torch.randn(n, 3, generator=seeded(2))


def probe(x, y, held_out=100, **options):
    """Of a network that passes its inputs on."""
    x, y = np.asarray(x, np.float32), np.asarray(y)
    data = Arrays(x[held_out:], x[:held_out], y[held_out:], y[:held_out])
    config = configure({"dataset": "a", "d": 2, "N": 8}, datasets={"a": data})
    network = Network(torch.nn.Identity(), torch.nn.Identity())
    subject = TrialSubject(config, network, config.dataset.open(torch.device("cpu")))
    return LinearProbe(**options).measure(subject)


@pytest.mark.parametrize(("n", "d", "penalty"), [(300, 12, 0.1), (300, 12, 1e-5), (40, 90, 1e-3)])
def test_logistic_regression_matches_scikit_learn(n, d, penalty):
    x, scores = collinear(n + 50, d)
    y = scores.argmax(dim=1)
    solver = LogisticRegression(C=1 / (n * penalty), solver="newton-cholesky", tol=1e-10)
    expected = make_pipeline(StandardScaler(), solver).fit(x[:n], y[:n]).predict_proba(x[n:])
    ours = logistic(x[:n], y[:n], penalty)
    assert ours.converged
    np.testing.assert_allclose(ours(x[n:]).softmax(dim=1), expected, atol=2e-4)


@pytest.mark.parametrize(("n", "d"), [(200, 12), (40, 90)])
def test_ridge_and_its_choice_of_penalty_match_scikit_learn(n, d):
    x, scores = collinear(n + 50, d)
    y = 100 + scores[:, 0].double()
    theirs = make_pipeline(StandardScaler(), RidgeCV(n * np.array(PENALTIES))).fit(x[:n], y[:n])
    ours = ridge(x[:n], y[:n])
    assert n * ours.penalty == pytest.approx(theirs[-1].alpha_)
    np.testing.assert_allclose(ours(x[n:]), theirs.predict(x[n:]), atol=1e-6)


def test_a_target_is_scored_in_its_own_units():
    x, scores = collinear(4000, 8)
    x, y = x.float().double().numpy(), 50 * scores[:, 0].numpy()
    theirs = make_pipeline(StandardScaler(), Ridge(2000 * 0.01)).fit(x[2000:], y[2000:])
    predicted, values = theirs.predict(x[:2000]), probe(x, y, 2000, penalty=0.01).values
    assert values["linear_r2"] == pytest.approx(r2_score(y[:2000], predicted), rel=1e-5)
    assert values["linear_rmse"] == pytest.approx(root_mean_squared_error(y[:2000], predicted))
    # Half of the target is noise, and the shared part hides an eighth of the rest.
    assert values["linear_r2"] == pytest.approx(7 / 16, abs=0.05)
    assert probe(x, y[::-1].copy(), 2000).values["linear_r2"] == pytest.approx(0, abs=0.01)


def test_the_penalty_is_weak_for_a_faint_direction_and_strong_for_noise():
    shared, own = torch.randn(2, 600, 1, generator=seeded())
    x, y = torch.cat([shared + 0.01 * own, shared], dim=1), (own[:, 0] > 0).long()
    assert probe(x, y).values["linear_accuracy"] > 0.95
    assert probe(x, y, penalty=0.1).values["linear_accuracy"] < 0.7
    assert probe(torch.randn(600, 100, generator=seeded(1)), y).values["linear_penalty"] >= 1


def test_held_out_labels_have_no_say_in_the_fit():
    y = np.arange(400) % 3
    x = np.eye(3)[y] + np.random.default_rng(0).normal(0, 0.1, (400, 3))
    right, wrong = probe(x, y).values, probe(x, np.append((y[:100] + 1) % 3, y[100:])).values
    assert (right["linear_accuracy"], wrong["linear_accuracy"]) == (1, 0)
    assert right["linear_penalty"] == wrong["linear_penalty"]


def test_classes_that_no_line_separates_stay_at_chance():
    x = torch.randn(2000, 2, generator=seeded())
    found = probe(x, (x.norm(dim=1) > 1.177).long(), held_out=1000).values
    assert found["linear_accuracy"] < 0.65


@pytest.mark.parametrize("constant", [0, 0.1])
def test_collapsed_features_score_as_the_commonest_class_does(constant):
    found = probe(np.full((300, 4), constant), (np.arange(300) % 4 > 0).astype(np.int64)).values
    assert found["linear_accuracy"] == found["null_linear_accuracy"] == 0.75


def test_a_rare_class_that_training_lacks_counts_as_wrong():
    y = np.append([1] * 3, np.arange(297) % 2 * 2)
    assert probe(np.eye(3)[y], y, held_out=100).values["linear_accuracy"] == pytest.approx(0.97)


def test_a_fit_that_has_not_converged_is_withheld(monkeypatch):
    monkeypatch.setattr(linear_probe, "_MOST_ITERATIONS", 1)
    x, scores = collinear(300, 6)
    findings = probe(x, scores.argmax(dim=1), penalty=1e-4)
    assert "linear_accuracy" not in findings.values
    assert "did not converge" in findings.notes[0].text


def test_it_needs_labels():
    with pytest.raises(InvalidInput, match="linear_probe: needs labelled data"):
        train([configure({})], analysers={"linear_probe": {}})
