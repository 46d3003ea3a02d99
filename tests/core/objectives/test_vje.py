"""VJE's mathematics, its learner and its analyser."""

import math

import numpy as np
import pytest
import torch
from scipy import linalg, stats
from sklearn.metrics import roc_auc_score
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import mse_loss, normalize

from cltheory_core import InvalidInput, configure, train
from cltheory_core.analysers.second_dataset import with_uploads
from cltheory_core.analysers.subject import TrialSubject
from cltheory_core.analysers.vje.posterior import Posterior
from cltheory_core.configuration.analysers import analysers_named
from cltheory_core.data.arrays import Arrays
from cltheory_core.theory.vje import (
    angle_over_sine,
    attraction_ratio,
    directional,
    kl_from_prior,
    radial,
    unfactorised,
)
from cltheory_core.training.feed import Feed
from cltheory_core.training.trainer import PackTrainer
from tests.draws import seeded

Z, S, VAR = torch.tensor([[1, 2, -0.5, 0.25], [0.5, 1.5, 1, -1], [0.5, 1, 2, 0.25]])
SMALL = {"objective": "vje", "dataset.dim": 8, "mlp.width": 16, "d": 6, "N": 5, "steps": 4}
CPU = torch.device("cpu")


def at_angle(theta, d, dtype=torch.float64):
    """z and s of lengths 3 and 2."""
    z, s = torch.zeros(2, d, dtype=dtype)
    z[0], z[1], s[0] = 3 * math.cos(theta), 3 * math.sin(theta), 2
    return z, s


@pytest.mark.parametrize(("nu", "expected"), [(1, 0.962380), (5, 0.200732)])
def test_the_directional_term_has_its_check_values(nu, expected):
    assert float(directional(Z, S, VAR, nu)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("nu", [1, 7.5, math.inf])
@pytest.mark.parametrize("spread", [0.01, 0.2, 3])
def test_the_directional_term_is_a_student_t_on_the_tangent_space(nu, spread):
    """Less a constant, which is the same for every z, s and variance."""
    random, gaps = np.random.default_rng(0), []
    for _ in range(5):
        s, var = random.normal(size=6), random.uniform(0.2, 3, 6)
        z = s + spread * random.normal(size=6)
        n, basis = s / np.linalg.norm(s), linalg.null_space(s[None])
        theta = math.acos(n @ z / np.linalg.norm(z))
        tangent = theta * basis.T @ z / np.linalg.norm(basis.T @ z)
        law = stats.multivariate_t(shape=basis.T @ np.diag(var) @ basis, df=nu)
        expected = -law.logpdf(tangent) + 4 * math.log(math.sin(theta) / theta)
        gaps.append(float(directional(*map(torch.tensor, (z, s, var)), nu)) - expected)
    assert np.ptp(gaps) < 1e-7


@pytest.mark.parametrize("nu", [1, 7.5, math.inf])
def test_the_other_terms_match_their_densities(nu):
    gap = float(Z.norm() - S.norm())
    expected = stats.t(nu).logpdf(0) - stats.t(nu).logpdf(gap)
    assert float(radial(Z, S, nu)) == pytest.approx(expected, rel=1e-4)
    peak = stats.multivariate_t(np.zeros(4), df=nu).logpdf(np.zeros(4))
    expected = peak - stats.multivariate_t(S, np.diag(VAR), df=nu).logpdf(Z)
    assert float(unfactorised(Z, S, VAR, nu)) == pytest.approx(expected, rel=1e-5)
    expected = kl_divergence(Normal(S, VAR.sqrt()), Normal(0, 1)).sum()
    torch.testing.assert_close(kl_from_prior(S, VAR), expected)


@pytest.mark.parametrize("nu", [1, math.inf])
@pytest.mark.parametrize("factor", [1, 3, -1, -0.3, 0], ids=lambda factor: f"z = {factor} s")
def test_gradients_are_finite_at_the_angles_0_and_pi(nu, factor):
    s = torch.randn(200, 16, generator=seeded()).requires_grad_()
    z, var = (factor * s).detach().requires_grad_(), torch.rand(200, 16, generator=seeded(1)) + 0.1
    loss = directional(z, s, var.requires_grad_(), nu) + radial(z, s, nu)
    assert all(t.isfinite().all() for t in (loss, *torch.autograd.grad(loss.sum(), (z, s, var))))


def test_the_series_and_the_closed_form_meet_in_value_and_slope():
    theta = torch.linspace(0.01, 3.1, 2000, dtype=torch.float64)
    cosine = theta.cos().float().requires_grad_()
    theta = cosine.detach().double().acos()
    found = angle_over_sine(cosine)
    slope = (theta * theta.cos() - theta.sin()) / theta.sin() ** 3
    torch.testing.assert_close(found.double(), theta / theta.sin(), rtol=1e-6, atol=0)
    torch.testing.assert_close(
        *torch.autograd.grad(found.sum(), cosine), slope.float(), rtol=1e-4, atol=0
    )


@pytest.mark.parametrize(("nu", "d"), [(1, 8), (5, 128), (math.inf, 32)])
def test_views_stop_attracting_at_the_threshold(nu, d):
    threshold = 3 / (d - 2) if nu == math.inf else 3 * (nu + d - 1) / (d - 2) / nu

    def terms(share):
        var = torch.full((d,), share * threshold, dtype=torch.float64)
        assert float(attraction_ratio(var, nu)) == pytest.approx(share)
        angles = np.linspace(0, 3.1, 150)
        return np.diff([float(directional(*at_angle(a, d), var, nu)) for a in angles])

    assert terms(0.98)[0] > 0
    assert terms(1.02).max() < 0


def first_step(parameters):
    config = configure(SMALL | parameters)
    learner = PackTrainer([config], [], CPU).members[0].learner
    return learner, Feed([config], config.dataset.open(CPU)).next().row(0)


@pytest.mark.parametrize("centre", [False, True])
def test_the_loss_averages_both_directions_and_all_samples_and_stops_the_targets_gradient(centre):
    options = {"vje.samples": 3, "vje.beta": 0.7, "vje.nu": 2, "vje.centre_variance": centre}
    learner, batch = first_step(options)
    terms = []
    for view, draw in np.ndindex(2, 3):
        mu, var = learner.inference(learner.network(batch.views[view]))
        s = mu + var.sqrt() * batch.noise[draw, view]
        z = learner.network(batch.views[1 - view]).detach()
        angular = var / var.prod(dim=1, keepdim=True) ** (1 / 6) if centre else var
        likelihood = directional(z, s, angular, 2) + radial(z, s, 2)
        terms.append(likelihood + 0.7 * kl_from_prior(mu, var))
    losses = learner(batch)["train.loss"], torch.stack(terms).mean()
    torch.testing.assert_close(*losses)
    gradients = (torch.autograd.grad(loss, [*learner.parameters()]) for loss in losses)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_the_limiting_cases_are_the_squared_angle_and_the_squared_error():
    limit = {"vje.nu": math.inf, "vje.variance": "fixed", "vje.samples": 0, "vje.beta": 0}
    learner, batch = first_step(limit | {"vje.jacobian": False, "vje.radial": False})
    z = learner.embed(batch)
    mu, _ = learner.inference(z)
    theta = (normalize(mu, dim=-1) * normalize(z.flip(0), dim=-1)).sum(dim=-1).acos()
    torch.testing.assert_close(learner(batch)["train.loss"], theta.square().mean() / 2)
    learner, batch = first_step(limit | {"vje.likelihood": "unfactorised"})
    torch.testing.assert_close(learner(batch)["train.loss"], 6 * mse_loss(mu, z.flip(0)) / 2)


def test_the_scalar_ablation_has_one_variance_for_each_sample():
    learner, batch = first_step({"vje.variance": "scalar"})
    _, var = learner.inference(learner.embed(batch))
    assert (var.std(dim=-1) == 0).all()
    assert var[..., 0].std() > 0


@pytest.mark.parametrize("nu", [0, -1, math.nan, "many", None, True])
def test_nu_is_positive_or_infinite(nu):
    with pytest.raises(InvalidInput, match=r"vje\.nu"):
        configure(SMALL | {"vje.nu": nu})


def test_past_the_threshold_training_drives_views_apart_and_far_under_it_together():
    fixed = {"vje.variance": "fixed", "vje.samples": 0, "vje.beta": 0, "vje.nu": "inf"}
    fixed |= {"d": 16, "N": 32, "steps": 100, "learning_rate": 0.003}
    configs = [configure(SMALL | fixed | {"vje.fixed_variance": var}) for var in (0.02, 0.3)]
    under, past = (r.metrics for r in train(configs, analysers={"posterior": {"samples": 256}}))
    assert under["attraction_ratio"] < 1 < past["attraction_ratio"]
    assert under["mean_angle"] < 1
    assert past["mean_angle"] > 2.5


def blobs():
    x = np.random.default_rng(0).standard_normal((600, 8), dtype=np.float32)
    y = np.arange(600) % 3
    x[y == 2] += 4
    return {
        "blobs": Arrays(x[:300], x[300:], y[:300], y[300:]),
        "third": Arrays(x[:2], x[300:][y[300:] == 2]),
        "narrow": Arrays(x[:300, :4].copy(), x[300:, :4].copy()),
    }


def test_outliers_that_help_to_choose_are_never_those_that_are_reported():
    def outliers(seed, split):
        trial = {"objective": "vje", "dataset": "digits", "unseen_classes": 9}
        config = configure(trial, seed=seed)
        subject = TrialSubject(config, torch.nn.Flatten(), config.dataset.open(CPU), split)
        return {row.numpy().tobytes() for row in Posterior().outlier_embeddings(subject)}

    chosen_on, reported = outliers(0, "validation"), outliers(1, "test")
    assert chosen_on.isdisjoint(reported)
    assert chosen_on | reported == outliers(2, "held_out")


@pytest.mark.parametrize("outliers", ["", "third"], ids=["unseen classes", "a second data set"])
def test_the_analyser_scores_outliers_and_reads_the_posterior(outliers):
    data = blobs()
    parameters = {"objective": "vje", "dataset": "blobs", "unseen_classes": 2, "steps": 5}
    config = configure(parameters | {"augmentation_strength": 0}, datasets=data)
    analysers = with_uploads(analysers_named({"posterior": {"outliers": outliers}}), data)
    trainer = PackTrainer([config], analysers, CPU)
    list(trainer.run())
    (member,) = trainer.members
    found = {m.metric: m.value for m in member.measurements if m.step == 5}
    strange = data["blobs"].y_test == 2
    with torch.no_grad():
        z = member.learner.network(torch.from_numpy(data["blobs"].x_test))
        mu, var = member.learner.inference(z)
    scores = directional(z, mu, var, 1) + radial(z, mu, 1)
    assert found["posterior_ood_auroc"] == pytest.approx(roc_auc_score(strange, scores), abs=1e-3)
    assert abs(found["posterior_ood_auroc"] - 0.5) > 0.1
    assert found["posterior_variance"] == pytest.approx(float(var[~strange].mean()), rel=1e-4)
    kl = kl_divergence(Normal(mu, var.sqrt()), Normal(0, 1)).sum(dim=1)[~strange].mean()
    assert found["posterior_kl"] == pytest.approx(float(kl), rel=1e-4)


def test_the_trials_own_law_is_no_outlier():
    analysers = {"posterior": {"outliers": "gaussian", "samples": 4096}}
    (result,) = train([configure(SMALL)], analysers=analysers)
    assert result.metrics["posterior_ood_auroc"] == pytest.approx(0.5, abs=0.02)


def test_outliers_must_exist_and_have_the_datas_shape():
    with pytest.raises(InvalidInput, match="did you mean narrow"):
        with_uploads(analysers_named({"posterior": {"outliers": "narow"}}), blobs())
    (analyser,) = with_uploads(analysers_named({"posterior": {"outliers": "narrow"}}), blobs())
    assert "outliers of shape (8,)" in analyser.lacks(configure(SMALL))
