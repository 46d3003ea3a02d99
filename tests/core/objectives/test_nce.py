"""Noise-contrastive estimation, against closed forms, SciPy and scikit-learn."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from sklearn.linear_model import LogisticRegression

from cltheory_core import InvalidInput, configure, train
from cltheory_core.analysers.nce._fit import log_mass
from cltheory_core.configuration.warnings import cautions
from cltheory_core.data.arrays import Arrays
from cltheory_core.objectives.nce.objective import Nce
from cltheory_core.theory.nce import GAUSSIAN, ICA, asymptotic_error
from cltheory_core.training.feed import Feed, fixed_batch
from cltheory_core.training.snapshot import Snapshot
from cltheory_core.training.trainer import PackTrainer

CPU = torch.device("cpu")
CHECK = {"d": 1, "nce.noise_scale": 2}
SOURCES = {"dataset": "mixed_laplace", "nce.energy": "ica"}
MIXTURE = {"dataset": "gaussian_mixture", "dataset.components": 3, "dataset.separation": 0.8}
NEURAL = {"nce.energy": "neural", "mlp.width": 16}


def nce(parameters, seed=0, **datasets):
    return configure({"objective": "nce"} | parameters, seed=seed, datasets=datasets)


def fitted(parameters, **datasets):
    return train([nce(parameters, **datasets)])[0]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def table(x):
    return Arrays.split(np.asarray(x, dtype=np.float32))


@pytest.mark.parametrize(("ratio", "limit"), [(1, 4.811), (10, 2.767), (1e7, 2.5)])
def test_the_asymptotic_error_has_the_check_values_and_tends_to_maximum_likelihoods(ratio, limit):
    x = torch.from_numpy(stats.norm.ppf((np.arange(400_000) + 0.5) / 400_000))[:, None]
    logits = stats.norm.logpdf(x[:, 0]) - stats.norm.logpdf(x[:, 0], scale=2) - math.log(ratio)
    scores = GAUSSIAN.scores(torch.ones(1, 1).double(), x)
    found = asymptotic_error([(scores, torch.from_numpy(logits))], ratio)
    assert found == pytest.approx(limit, abs=0.001)


@pytest.mark.parametrize("ratio", [0.5, 1, 7])
def test_training_ends_at_the_logistic_regression_of_data_against_noise(ratio):
    config = nce(CHECK | {"N": 400, "nce.noise_ratio": ratio})
    (result,), batch = train([config]), fixed_batch(config)
    x, count = batch.noise[:, 0].double().numpy(), round(400 * ratio)
    # Against Gaussian noise, the logit is a x^2 + b x + c with b fixed by the noise.
    noise = stats.norm(x[:400].mean(), 2 * x[:400].std())
    offset, truth = -noise.logpdf(x) - math.log(ratio), np.arange(400 + count) < 400
    features, theta = np.stack([-(x**2) / 2, -np.ones_like(x)], axis=1), np.array([1.0, 1.0])
    for _ in range(30):
        chance = stats.logistic.cdf(features @ theta + offset)
        curvature = features.T @ (features * (chance * (1 - chance))[:, None])
        theta += np.linalg.solve(curvature, features.T @ (truth - chance))
    error = ((theta - [1, math.log(2 * math.pi) / 2]) ** 2).sum()
    assert result.metrics["parameter_mse"] == pytest.approx(error, rel=1e-3)
    log_z = math.log(2 * math.pi / theta[0]) / 2
    assert result.metrics["total_mass"] == pytest.approx(math.exp(log_z - theta[1]), rel=1e-4)
    assert result.metrics["log_z_error"] == pytest.approx(abs(log_z - theta[1]), abs=1e-4)
    assert result.metrics["distance_to_optimum"] < 1e-4


def test_against_uniform_noise_it_is_scikit_learns_logistic_regression():
    config = nce({"d": 1, "N": 500, "nce.noise": "uniform", "nce.noise_ratio": 3})
    (result,), x = train([config]), fixed_batch(config).noise[:, :1].double().numpy()
    model = LogisticRegression(C=1e12, tol=1e-10).fit(-(x**2) / 2, np.arange(2000) < 500)
    c = -model.intercept_[0] - math.log(3 / np.ptp(x[:500]))
    assert next(result.network.parameters()).item() ** 2 == pytest.approx(model.coef_[0, 0], 1e-3)
    assert result.metrics["train.log_normaliser"] == pytest.approx(c, abs=2e-3)


@pytest.mark.parametrize(("ratio", "limit"), [(1, 4.811), (10, 2.767)])
def test_the_one_dimensional_error_matches_its_check_value_within_its_interval(ratio, limit):
    recipe = CHECK | {"N": 500, "steps": 200, "nce.noise_ratio": ratio}
    results = train([nce(recipe, seed) for seed in range(150)], analysers={})
    precisions = np.array([next(r.network.parameters()).item() ** 2 for r in results])
    c = np.array([r.metrics["train.log_normaliser"] for r in results])
    errors = 500 * ((precisions - 1) ** 2 + (c - math.log(2 * math.pi) / 2) ** 2)
    low, high = stats.ttest_1samp(errors, 0).confidence_interval()
    assert 0.6 * limit < low < limit < high < 1.4 * limit


def test_a_local_optimum_is_flagged_and_several_starts_escape_it():
    # Of the seeds 0 to 59, this one's own start ends furthest from the least loss.
    one, several = train([nce(SOURCES | {"N": 500, "nce.starts": k}, seed=49) for k in (1, 4)])
    assert one.control == several.control
    assert several.metrics["train.loss"] < one.metrics["train.loss"] - 0.05
    assert several.metrics["distance_to_optimum"] < 0.05 < one.metrics["distance_to_optimum"]


def test_a_neural_energy_on_a_two_dimensional_mixture_integrates_to_one():
    result = fitted(MIXTURE | NEURAL | {"d": 2, "N": 4000, "nce.noise_ratio": 2, "steps": 400})
    assert result.metrics["total_mass"] == pytest.approx(1, abs=0.05)
    assert result.metrics["true_log_likelihood"] - result.metrics["log_likelihood"] < 0.05


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"d": 32, "N": 128}, "few for 529 parameters"),
        ({"weight_decay": 0.1}, "cannot normalise"),
        ({"dataset": "own", "dataset.standardise": False, "N": 50}, "has mean 0"),
    ],
)
def test_what_would_mislead_gets_a_caution(parameters, words):
    (caution,) = cautions(nce(parameters, own=table(np.arange(200.0).reshape(100, 2))))
    assert words in caution
    assert cautions(nce({})) == []


def test_ica_finds_the_unmixing_matrix_and_maximum_likelihood_does_better():
    result = fitted(SOURCES | {"N": 4000})
    found = result.metrics
    assert result.control["parameter_mse"] > 5
    assert found["mle_parameter_mse"] < found["parameter_mse"] < 3 * found["expected_parameter_mse"]
    assert found["expected_parameter_mse"] < 0.03
    assert found["log_likelihood"] == pytest.approx(found["true_log_likelihood"], abs=0.02)
    assert found["log_likelihood"] < found["mle_log_likelihood"]


def test_ica_parameters_ignore_the_rows_order_and_signs_and_nothing_else():
    truth = torch.randn(4, 4, generator=seeded(), dtype=torch.double)
    other = truth + 0.4 * torch.randn(4, 4, generator=seeded(1), dtype=torch.double)
    shuffled = other[[2, 0, 3, 1]] * torch.tensor([1, -1, -1, 1])[:, None]
    least = min(
        (shuffled[[*order]] * torch.tensor(signs)[:, None] - truth).square().sum()
        for order in itertools.permutations(range(4))
        for signs in itertools.product((1, -1), repeat=4)
    )
    assert (ICA.identified(shuffled, truth) - truth.flatten()).square().sum() == pytest.approx(
        least
    )
    assert ICA.log_z(truth) == pytest.approx(2 * math.log(2) - math.log(abs(np.linalg.det(truth))))


def test_maximum_likelihood_has_its_closed_forms():
    x = torch.randn(500, 3, generator=seeded(), dtype=torch.double) * torch.tensor([1, 2, 3])
    best = GAUSSIAN.most_likely(x)
    assert (best.T @ best).numpy() == pytest.approx(np.linalg.inv(x.T @ x / 500))
    rate = 1 / (math.sqrt(2) * x[:, 0].abs().mean().item())
    assert ICA.most_likely(x[:, :1]).abs().item() == pytest.approx(rate, rel=1e-4)


@pytest.mark.parametrize("d", [2, 4, 8])
def test_no_other_matrix_is_more_likely_than_icas_estimate(d):
    dataset = nce(SOURCES | {"d": d}).dataset
    x = dataset.draw(2000, seeded()).x.double()
    best = ICA.most_likely(x)
    nearby = best + 0.003 * torch.randn(200, d, d, generator=seeded(1), dtype=torch.double)
    others = (ICA.log_density(other, x).mean() for other in (dataset.exact_energy()[1], *nearby))
    assert max(others) < ICA.log_density(best, x).mean()


@pytest.mark.parametrize("energy", [GAUSSIAN, ICA], ids=["gaussian", "ica"])
def test_scores_are_the_slopes_of_the_log_density_in_the_parameters(energy):
    matrix, x = (torch.randn(n, 3, generator=seeded(n), dtype=torch.double) for n in (3, 20))
    moved = matrix + 1e-7 * torch.randn(3, 3, generator=seeded(), dtype=torch.double)
    first, second = (energy.parameters(m, energy.log_z(m), like=matrix) for m in (matrix, moved))
    change = energy.log_density(moved, x) - energy.log_density(matrix, x)
    assert energy.scores(matrix, x) @ (second - first) == pytest.approx(change, rel=1e-3, abs=1e-12)


@pytest.mark.parametrize(
    "law", [{"dataset": name} for name in ("gaussian", "laplace", "mixed_laplace")] + [MIXTURE]
)
def test_a_laws_density_integrates_to_one_and_is_that_of_its_draws(law):
    dataset = nce(law | {"d": 2}).dataset
    axis = torch.linspace(-14, 14, 701, dtype=torch.double)
    grid = torch.cartesian_prod(axis, axis)
    mass = dataset.log_density(grid).exp() * 0.04**2
    x = dataset.draw(200_000, seeded()).x.double()
    assert mass.sum() == pytest.approx(1, abs=2e-3)
    assert grid.T @ (mass[:, None] * grid) == pytest.approx(x.T @ x / len(x), abs=0.03)
    assert x.std(dim=0) == pytest.approx(dataset.moments().sd, abs=0.02)
    assert mass @ dataset.log_density(grid) == pytest.approx(
        dataset.log_density(x).mean().item(), abs=0.01
    )


@pytest.mark.parametrize("noise", ["gaussian", "uniform", "mixture"])
def test_a_noises_density_is_that_of_its_draws(noise):
    x = nce(MIXTURE | {"d": 2}).dataset.draw(500, seeded()).x * torch.tensor([1, 30]) + 5
    law = Nce(noise=noise, noise_scale=1.5).noise_law(x)
    drawn = law.draw(200_000, seeded(1))
    inner = stats.multivariate_normal(x.mean(dim=0), np.diag(0.1 * x.var(dim=0)))
    weights = inner.pdf(drawn) / law.log_density(drawn).exp().numpy()
    assert abs(weights.mean() - 1) < 4 * stats.sem(weights) < 0.08


@pytest.mark.parametrize("d", [1, 2, 5])
def test_an_integral_finds_a_planted_mass(d):
    law = stats.multivariate_normal(np.full(d, 3.0), np.diag(np.arange(1.0, d + 1) ** 2))
    like = torch.from_numpy(law.rvs(200, random_state=0)).view(200, d)
    found, error = log_mass(lambda x: torch.from_numpy(law.logpdf(x)) + 0.7, like, seed=0)
    assert found == pytest.approx(0.7, abs=1e-6 if d < 3 else 0.005)
    assert error < 0.005


@pytest.mark.parametrize("d", [1, 2, 5])
def test_an_integral_that_diverges_has_a_large_error(d):
    like = torch.randn(200, d, generator=seeded(), dtype=torch.double)
    assert log_mass(lambda x: torch.zeros(len(x)).double(), like, seed=0)[1] > 0.1


def test_a_neural_energys_mass_is_scipys_integral_and_near_one():
    config = nce(MIXTURE | NEURAL | {"d": 1, "N": 4000, "nce.noise_scale": 2, "steps": 300})
    trainer = PackTrainer([config], [], CPU)
    list(trainer.run())
    model = trainer.members[0].learner
    x = torch.linspace(-20, 20, 40001)[:, None]
    mass = integrate.trapezoid(model.log_model(x).exp().detach(), x[:, 0])
    (result,) = train([config])
    assert result.metrics["total_mass"] == pytest.approx(mass, rel=1e-4)
    assert abs(mass - 1) < 0.05 < abs(result.control["total_mass"] - 1)
    assert "parameter_mse" not in result.metrics


def test_a_stored_tables_density_is_in_its_own_units():
    law = stats.multivariate_normal([100, -0.03], [[400, 0.1], [0.1, 1e-4]])
    data = table(law.rvs(5000, random_state=0))
    found = fitted({"dataset": "own", "N": 4000, "nce.noise_scale": 1.5}, own=data).metrics
    expected = law.logpdf(data.x_test).mean()
    assert found["log_likelihood"] == pytest.approx(expected, abs=0.01)
    assert found["mle_log_likelihood"] == pytest.approx(expected, abs=0.01)
    assert found["total_mass"] == pytest.approx(1, abs=0.03)
    assert found["distance_to_optimum"] < 1e-3


def test_a_wrong_model_has_no_parameter_error():
    found = fitted({"dataset": "laplace", "d": 2, "N": 500, "steps": 100}).metrics
    assert "parameter_mse" not in found
    assert found["log_likelihood"] < found["true_log_likelihood"] - 0.1


def test_a_trial_that_has_not_converged_says_so():
    result = fitted({"d": 2, "N": 2000, "steps": 5})
    assert result.metrics["distance_to_optimum"] > 1
    assert any("has not converged" in note for note in result.notes)


def test_noise_that_misses_the_support_is_warned_of_and_measured():
    narrow = {"d": 1, "N": 1000, "steps": 200, "nce.noise": "uniform", "nce.noise_scale": 0.3}
    result = fitted(narrow)
    data = fixed_batch(result.config).views.flatten()
    middle, reach = (data.max() + data.min()) / 2, 0.15 * (data.max() - data.min())
    outside = 1 - np.diff(stats.norm.cdf([middle - reach, middle + reach]))[0]
    assert result.metrics["missed_support"] == pytest.approx(outside, abs=0.015)
    assert any("misses over 1%" in note for note in result.notes)
    assert "misses the outer part" in cautions(result.config)[0]
    wide = fitted(CHECK | {"N": 1000, "steps": 300})
    assert (wide.notes, cautions(wide.config)) == ((), [])


def test_the_batch_and_its_noise_are_the_same_at_every_step_and_for_any_pack():
    configs = [nce({"d": 2, "N": 50, "nce.noise_ratio": 2.5}, seed) for seed in (0, 1)]
    feed = Feed(configs, configs[0].dataset.open(CPU))
    (first, other), later = map(feed.next().row, (0, 1)), feed.next().row(0)
    assert first.noise.shape == (175, 3)
    assert torch.equal(first.noise, later.noise)
    assert torch.equal(other.noise, fixed_batch(configs[1]).noise)
    assert not torch.equal(first.noise, other.noise)


@pytest.mark.parametrize("pause", [4, 8], ids=["racing", "decided"])
def test_a_pack_trains_as_its_members_do_alone_and_resumes_exactly(pause):
    configs = [nce(SOURCES | {"N": 100, "steps": 10}, seed) for seed in (0, 1)]
    whole, resumed = (PackTrainer(configs, [], CPU) for _ in range(2))
    list(itertools.islice(whole.run(), pause))
    resumed.restore([Snapshot.from_bytes(whole.snapshot(row).to_bytes()) for row in (0, 1)])
    list(itertools.chain(whole.run(), resumed.run()))
    assert resumed.members[1].measurements == whole.members[1].measurements
    alone = [m.value for m in train(configs[1:], analysers={})[0].measurements]
    assert [m.value for m in whole.members[1].measurements] == pytest.approx(alone, rel=1e-4)


@pytest.mark.parametrize(
    ("given", "d"),
    [({}, 4), ({"d": 3}, 3), ({"dataset.dim": 5}, 5), ({"dataset": "mixed_laplace"}, 4)],
)
def test_d_is_the_datas_dimension_whichever_is_given(given, d):
    config = nce(given)
    assert (config.training.d, config.dataset.info.shape) == (d, (d,))
    assert configure(config.parameters).fingerprint == config.fingerprint


@pytest.mark.parametrize(
    ("parameters", "field", "words"),
    [
        ({"d": 3, "dataset.dim": 4}, "d", "the data's dimension"),
        ({"dataset": "digits"}, "objective", "needs vectors"),
        ({"encoder": "mlp"}, "encoder", "z = Bx"),
        (NEURAL | {"projector": "mlp"}, "projector", "takes none"),
        ({"d": 8, "N": 8}, "N", "too few"),
        ({"nce.noise_ratio": 1e-4}, "nce.noise_ratio", "no noise sample"),
        ({"nce.noise_ratio": 1e5}, "nce.noise_ratio", "values"),
        ({"epochs": 2}, "epochs", "one fixed batch"),
        ({"augmentation_strength": 0.3}, "augmentation_strength", "not used"),
        ({"objective": "infonce", "d": 1}, "d", "not allowed"),
    ],
)
def test_what_cannot_be_honoured_is_refused(parameters, field, words):
    with pytest.raises(InvalidInput) as caught:
        nce(parameters)
    assert any(p.field == field and words in p.cause for p in caught.value.problems)


@pytest.mark.parametrize(("column", "words"), [(0, "feature 2"), (1, "linear functions")])
def test_data_without_a_density_is_refused_with_the_cause(column, words):
    x = np.random.default_rng(0).standard_normal((300, 2))
    data = table(np.column_stack([x, column * x.sum(axis=1)]))
    with pytest.raises(InvalidInput, match=words):
        fitted({"dataset": "own", "N": 200}, own=data)


def test_a_linear_energy_refuses_a_bias():
    with pytest.raises(InvalidInput, match=r"linear\.bias"):
        configure({"objective": "nce", "nce.energy": "ica", "linear.bias": True})
