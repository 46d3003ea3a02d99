"""GUPA's loss and its best linear head, each against an answer that is found another way."""

import heapq
import math

import numpy as np
import pytest
import torch
from scipy import linalg

from cltheory_core import InvalidInput, configure, load_network, solve_gupa, train
from cltheory_core.analysers.gupa.gaussian_limit import infonce_excess
from cltheory_core.data.arrays import Arrays
from cltheory_core.objectives.gupa import euclidean_infonce, gupa
from cltheory_core.theory.gupa import unit_power, waterfill
from cltheory_core.training.trainer import PackTrainer
from cltheory_core.training.weights import weights_file
from tests.draws import seeded

hypothesis = pytest.importorskip("hypothesis")
given, st = hypothesis.given, hypothesis.strategies

CHANNEL = {"objective": "gupa", "dataset.dim": 6, "augmentation_strength": 1, "temperature": 0.1}
CHANNEL |= {"gaussian_channel.scales": [0.05, 0.15, 0.3, 0.5, 0.95, 1], "d": 4}
COSTS = 2 * torch.tensor(CHANNEL["gaussian_channel.scales"], dtype=torch.double)


def greedy(costs, eps, portions=20_000):
    """Each portion of power goes where lambda - r - r^2 is least."""
    powers, queue = [0.0] * len(costs), sorted((cost - 2, k) for k, cost in enumerate(costs))
    for _ in range(portions):
        k = queue[0][1]
        powers[k] += 1 / portions
        r = eps / (powers[k] + eps)
        heapq.heapreplace(queue, (costs[k] - r - r * r, k))
    return powers


def mixed_pairs(n=600, features=7):
    """Skewed features with correlated noise, so that neither B nor C is diagonal."""
    shared, *noises = torch.randn(3, n, features, generator=seeded(), dtype=torch.double)
    mix, blend = torch.randn(2, features, features, generator=seeded(1), dtype=torch.double)
    return torch.stack([shared.exp() @ mix + 0.4 * noise @ blend + 5 for noise in noises])


def test_waterfilling_matches_the_check_values():
    found = waterfill(torch.tensor([0, 0.1, 0.3, 0.6, 1, 1.9, 2.5]), 0.1)
    assert found.tolist() == pytest.approx([0.4258, 0.2858, 0.1624, 0.0861, 0.0399, 0, 0], abs=5e-5)


@given(st.lists(st.floats(0, 4), min_size=1, max_size=9), st.floats(0.003, 3))
def test_the_greedy_and_the_closed_form_agree(costs, eps):
    found = waterfill(torch.tensor(costs, dtype=torch.double), eps)
    assert found.tolist() == pytest.approx(greedy(costs, eps, 4000), abs=1e-3)


@pytest.mark.parametrize("eps", [1e-9, 1e6])
def test_waterfilling_spends_its_budget_at_any_temperature(eps):
    found = waterfill(torch.tensor([0.5, 0.5, 3.0]), eps)
    assert found.tolist() == pytest.approx([0.5, 0.5, 0], abs=1e-6)


def test_both_losses_match_their_formulas_written_out():
    y, eps = unit_power(mixed_pairs(50)), 0.07
    first, second = y.numpy()
    s = np.cov(np.concatenate([first, second]).T, bias=True)
    assert (np.trace(s), y.mean(dim=(0, 1)).abs().max()) == pytest.approx((1, 0))
    costs = np.square(first[:, None] - second).sum(axis=-1) / (2 * eps)
    wider, aligned = s + eps * np.eye(7), costs.diagonal().mean()
    expected = aligned - np.linalg.slogdet(wider)[1] / 2 - np.trace(s @ np.linalg.inv(wider)) / 2
    assert float(gupa(y, eps)) == pytest.approx(expected)
    expected = aligned + np.log(np.exp(-costs).sum(axis=1)).mean()
    assert float(euclidean_infonce(y, eps)) == pytest.approx(expected)


def test_gupa_is_infonce_at_a_large_n_only_for_a_gaussian():
    n, d, eps = 6000, 3, 0.15
    shared, *noises = torch.randn(3, n, d, generator=seeded())
    z = torch.stack([shared + 0.3 * noise for noise in noises]) * torch.tensor([1, 0.7, 0.3])
    for y, equal in ((unit_power(z), True), (unit_power(z**3), False)):
        excess = float(euclidean_infonce(y, eps) - gupa(y, eps)) - math.log(n * eps ** (d / 2))
        assert (abs(excess) < 0.01) == equal
        assert infonce_excess(y, eps) == pytest.approx(excess, abs=0.01 if equal else 0.1)


def test_the_solution_has_the_generalised_eigenvalues_and_unit_power():
    pairs = mixed_pairs()
    solution = solve_gupa(*pairs, d=4, temperature=0.05)
    gaps, c = (pairs[0] - pairs[1]).numpy(), np.cov(pairs.flatten(0, 1).T, bias=True)
    assert solution.costs.numpy() == pytest.approx(linalg.eigvalsh(gaps.T @ gaps / len(gaps), c))
    y = solution(pairs)
    torch.testing.assert_close(y, unit_power(y))
    assert float(gupa(y, 0.05)) == pytest.approx(solution.loss)


@pytest.mark.parametrize(("d", "eps"), [(2, 0.05), (5, 0.3), (9, 0.02)])
def test_gradient_descent_comes_within_a_hundredth_of_the_optimum_and_never_beats_it(d, eps):
    pairs = mixed_pairs()
    best = solve_gupa(*pairs, d=d, temperature=eps).loss
    head = torch.randn(7, d, generator=seeded(2), dtype=torch.double).requires_grad_()
    optimiser, losses = torch.optim.Adam([head], 0.03), []
    for _ in range(700):
        optimiser.zero_grad()
        (loss := gupa(unit_power(pairs @ head), eps)).backward()
        optimiser.step()
        losses.append(loss.item())
    assert min(losses) >= best - 1e-9
    assert losses[-1] - best < 0.01 * (losses[0] - best)


def test_copied_constant_and_rescaled_features_change_nothing():
    pairs = mixed_pairs()
    scaled = pairs * torch.logspace(-4, 4, 7)
    padded = torch.cat([scaled, pairs[..., :2], torch.ones_like(pairs[..., :1])], dim=-1)
    plain, other = (solve_gupa(*one, d=4, temperature=0.05) for one in (pairs, padded))
    assert (len(other.costs), other.loss) == (7, pytest.approx(plain.loss))


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (torch.ones(9, 2), torch.ones(9, 2), "no feature varies"),
        (torch.ones(9, 2), torch.ones(8, 2), "one shape"),
        (torch.ones(9, 2), torch.full((9, 2), torch.nan), "not all finite"),
    ],
)
def test_features_that_have_no_solution_are_refused(first, second, cause):
    with pytest.raises(ValueError, match=cause):
        solve_gupa(first, second, d=2, temperature=0.1)


@pytest.mark.parametrize("anchor", ["augmented", "clean"])
def test_the_waterfilling_encoder_takes_no_steps_and_finds_the_channels_known_optimum(anchor):
    solved = {"encoder": "waterfilling", "waterfilling.features": "inputs", "anchor": anchor}
    (result,) = train([configure(CHANNEL | solved)], analysers={})
    assert (result.state, result.config.training.steps) == ("finished", 0)
    costs = COSTS if anchor == "augmented" else 2 - 2 * (1 - COSTS / 2).sqrt()
    powers = result.network(torch.eye(6)).square().sum(dim=1)
    assert powers.tolist() == pytest.approx([*greedy(costs[:4].tolist(), 0.1), 0, 0], abs=0.015)


def test_a_trained_head_reaches_the_allocation_that_an_untrained_one_misses():
    linear = {"encoder": "linear", "d": 6, "N": 512, "steps": 400, "learning_rate": 0.02}
    config = configure(CHANNEL | linear | {"schedule": "cosine"})
    (result,) = train([config], analysers={"allocation": {}, "gaussian_limit": {"samples": 4096}})
    found, control = result.metrics, result.control
    assert 0 <= found["optimum_gap"] < 0.01 * control["optimum_gap"]
    assert found["solution_gap"] <= found["optimum_gap"]
    assert found["misallocated_power"] < 0.03 < 0.2 < control["misallocated_power"]
    assert found["solution_cka"] > 0.99 > 0.8 > control["solution_cka"]
    powers = torch.tensor(greedy(COSTS.tolist(), 0.1))
    exact = (COSTS * powers / 0.2 - (powers + 0.1).log() / 2 - powers / (powers + 0.1) / 2).sum()
    assert found["optimal_gupa_loss"] == pytest.approx(float(exact), abs=0.03)
    assert abs(found["infonce_excess"]) < 0.02


def test_a_projector_is_solved_on_any_encoders_features_and_is_stored():
    config = configure(CHANNEL | {"mlp.width": 12, "projector": "waterfilling", "steps": 99})
    trainer = PackTrainer([config], [], torch.device("cpu"))
    list(trainer.run())
    learner, x = trainer.members[0].learner, torch.randn(5, 6, generator=seeded())
    assert learner.network(x).abs().max() > 0
    assert torch.equal(load_network(weights_file(config, learner))(x), learner.network(x))
    (result,) = train([config], analysers={"allocation": {}})
    assert result.metrics["solution_gap"] == pytest.approx(0, abs=1e-4)


def test_pca_whitening_gives_the_top_components_equal_variances():
    x = np.random.default_rng(0).normal(size=(2000, 4)) * [1, 5, 0.1, 3] + 7
    data = {"table": Arrays.split(x.astype("float32"))}
    chosen = {"dataset": "table", "dataset.standardise": False, "encoder": "pca_whitening", "d": 2}
    (result,) = train([configure(chosen, datasets=data)], analysers={})
    train_x = torch.from_numpy(data["table"].x_train)
    y = result.network(train_x)
    torch.testing.assert_close(y.T @ y / len(y), torch.eye(2) / 2, atol=1e-4, rtol=0)
    assert torch.corrcoef(torch.cat([y, train_x], 1).T)[[0, 1], [3, 5]].abs().min() > 0.99


def test_data_that_does_not_vary_ends_the_trial_with_the_cause():
    data = {"flat": Arrays(*np.ones((2, 160, 3), "float32"))}
    config = configure({"dataset": "flat", "encoder": "pca_whitening", "d": 2}, datasets=data)
    (result,) = train([config], analysers={})
    assert "no feature varies" in result.error


@pytest.mark.parametrize(
    ("parameters", "complaint"),
    [
        ({"projector": "waterfilling"}, "objective: waterfilling solves gupa"),
        ({"objective": "gupa", "encoder": "waterfilling"}, "features: inputs"),
        ({"encoder": "pca_whitening", "projector": "mlp"}, "takes none"),
        ({"encoder": "pca_whitening", "dataset.dim": 9000}, "up to 8,192 features"),
        ({"dataset": "digits", "encoder": "one_layer_cnn", "encoder.size": 9}, "at least 9 pixels"),
    ],
)
def test_what_cannot_be_solved_is_refused(parameters, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        configure(parameters)


def test_where_costs_tie_any_of_the_tied_directions_is_the_solution():
    wide = {"dataset": "fractal_noise", "dataset.side": 8, "dataset.channels": 1, "d": 4}
    crops = {"objective": "gupa", "augmentation": "circular_crop", "encoder": "fourier_power"}
    config = configure(wide | crops | {"steps": 100, "learning_rate": 0.01})
    (result,) = train([config], analysers={"allocation": {}})
    assert result.metrics["solution_cka"] > 0.97
    assert result.metrics["cost_gap"] == pytest.approx(0, abs=1e-6)
    assert "eigenvectors 1 to 34 cost the same" in result.notes[-1]


def test_with_a_clean_anchor_the_network_is_measured_as_it_trained():
    images = {"dataset": "fractal_noise", "dataset.side": 8, "dataset.channels": 1, "d": 4}
    blur = {"augmentation": "ideal_blur", "augmentation_strength": 1, "anchor": "clean"}
    recipe = {"objective": "gupa", "encoder": "fourier_power", "steps": 200, "learning_rate": 0.02}
    (result,) = train([configure(images | blur | recipe)], analysers={"allocation": {}})
    assert result.metrics["gupa_loss"] == pytest.approx(result.metrics["train.loss"], abs=0.1)


def test_a_solved_encoder_is_held_against_the_optimum_on_all_of_its_fixed_features():
    config = configure(CHANNEL | {"encoder": "pca_whitening", "d": 2})
    (result,) = train([config], analysers={"allocation": {}})
    powers = torch.tensor(greedy(COSTS[:2].tolist(), 0.1))
    exact = COSTS[:2] * powers / 0.2 - (powers + 0.1).log() / 2 - powers / (powers + 0.1) / 2
    assert result.metrics["optimal_gupa_loss"] == pytest.approx(float(exact.sum()), abs=0.03)
    assert result.metrics["optimum_gap"] > 1


def test_a_frozen_orthogonal_head_stays_as_drawn_and_when_square_changes_no_filter():
    parameters = {"objective": "gupa", "dataset": "digits", "encoder": "one_layer_cnn", "d": 4}
    parameters |= {"one_layer_cnn.filters": 4, "steps": 5, "weight_decay": 0.1, "optimiser": "sgd"}
    configs = [configure(parameters | {"projector": p}) for p in ("orthogonal", "none")]
    headed, bare = (result.network for result in train(configs, analysers={}))
    head = headed.projector.weight
    torch.testing.assert_close(head @ head.T, torch.eye(4))
    torch.testing.assert_close([*headed.backbone.parameters()], [*bare.backbone.parameters()])
