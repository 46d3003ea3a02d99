import numpy as np
import pytest
import torch
from scipy import optimize, stats
from sklearn.metrics import roc_auc_score

from cltheory_core import GaussianModel, configure, train
from cltheory_core.analysers.infonce.gaussian_model import FittedGaussian
from cltheory_core.analysers.second_dataset import auroc
from cltheory_core.analysers.subject import TrialSubject
from cltheory_core.encoders.base import Network
from tests.draws import seeded


def skewed(seed):
    mixing = torch.randn(3, 3, generator=seeded(seed)) / 3 + torch.eye(3)
    return 0.5 + torch.randn(500, 3, generator=seeded(seed + 1)) @ mixing


def as_scipy(z):
    return stats.multivariate_normal(z.double().mean(0), np.cov(z.double().T), seed=0)


def test_entropy_likelihood_and_score_match_scipy():
    z, others = skewed(0), skewed(2)
    model, law = GaussianModel.fit(z), as_scipy(z)
    assert model.entropy() == pytest.approx(law.entropy())
    assert model.log_likelihood(others).numpy() == pytest.approx(law.logpdf(others))
    gaps = others.numpy() - law.mean
    distances = (gaps * np.linalg.solve(law.cov, gaps.T).T).sum(1)
    assert model.ood_score(others).numpy() == pytest.approx(distances)


def test_the_kl_matches_a_monte_carlo_average():
    p, q = as_scipy(skewed(0)), as_scipy(skewed(2))
    draws = p.rvs(400_000)
    found = GaussianModel.fit(skewed(0)).kl(GaussianModel.fit(skewed(2)))
    assert found == pytest.approx((p.logpdf(draws) - q.logpdf(draws)).mean(), rel=0.02)


def test_the_kl_from_isotropy_is_the_least_over_all_scales():
    model, eye = GaussianModel.fit(skewed(0)), torch.eye(3).double()
    least = optimize.minimize_scalar(
        lambda s: model.kl(GaussianModel(0 * eye[0], s * eye)), bounds=(0.1, 10)
    )
    assert model.kl_from_isotropic() == pytest.approx(least.fun)


@pytest.mark.parametrize("z", [torch.ones(9, 2), torch.eye(3), skewed(0) @ torch.ones(3, 2)])
def test_embeddings_that_span_too_little_are_refused(z):
    with pytest.raises(ValueError, match="embeddings"):
        GaussianModel.fit(z)


def test_the_auroc_matches_scikit_learn_with_ties():
    scores = (torch.randn(2, 200, generator=seeded()) + torch.tensor([[0], [1]])).round()
    assert auroc(*scores) == pytest.approx(roc_auc_score([0] * 200 + [1] * 200, scores.flatten()))


def of_identity(seed, **options):
    config, identity = configure({"dataset.dim": 16, "d": 16}, seed=seed), torch.nn.Identity()
    source = config.dataset.open(torch.device("cpu"))
    return FittedGaussian(**options).measure(
        TrialSubject(config, Network(identity, identity), source)
    )


def test_a_standard_gaussian_has_its_entropy_and_no_kl_even_from_few_samples():
    """Uncorrected, the entropy would be 0.55 too low and the KL 0.6 too high."""
    found = [of_identity(seed, samples=128).values for seed in range(200)]
    entropy, kl = (np.mean([f[f"gaussian_{name}"] for f in found]) for name in ("entropy", "kl"))
    assert entropy == pytest.approx(16 * stats.norm.entropy(), abs=0.05)
    assert kl == pytest.approx(0, abs=0.025)


@pytest.mark.parametrize("scale", [1, 1.3])
def test_outliers_are_told_apart_as_well_as_the_f_law_allows(scale):
    found = of_identity(0, inputs="clean", outlier_scale=scale).values
    assert found["ood_auroc"] == pytest.approx(stats.f.cdf(scale**2, 16, 16), abs=0.01)
    assert found["gaussian_log_likelihood"] == pytest.approx(-16 * stats.norm.entropy(), abs=0.08)


def test_an_embedding_wider_than_its_input_gets_a_note():
    config = configure({"encoder": "linear", "dataset.dim": 4, "d": 8, "steps": 1})
    (result,) = train([config], analysers={"gaussian_model": {"samples": 256}})
    assert (result.control, "span fewer" in result.notes[0]) == ({}, True)
