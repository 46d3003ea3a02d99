import math
import subprocess
import sys

import pytest
import torch
from torch.nn.functional import cross_entropy

from cltheory_core import InvalidInput, configure, train
from cltheory_core.objectives.regularised import knn_entropy, logdet_entropy
from cltheory_core.training.feed import Feed
from cltheory_core.training.learners import build_learner
from tests.draws import seeded

SMALL = {"dataset": "gaussian_mixture", "dataset.dim": 12, "mlp.width": 16, "d": 4, "N": 16}
OBJECTIVES = [
    {"objective": "ntxent"},
    {"objective": "supervised"},
    {"objective": "regularised"},
    {"objective": "regularised", "objective.entropy": "knn"},
]


@pytest.mark.parametrize(("estimate", "n"), [(logdet_entropy, 6), (knn_entropy, 1000)])
def test_each_estimate_averages_to_a_gaussians_entropy(estimate, n):
    scales = torch.tensor([0.5, 1.0, 3.0])
    draws = 100 + scales * torch.randn(24_000 // n, n, 3, generator=seeded())
    truth = torch.distributions.Normal(0, scales).entropy().sum()
    assert float(torch.vmap(estimate)(draws).mean()) == pytest.approx(float(truth), abs=0.04)


def test_a_pack_of_wide_embeddings_gets_its_entropies_on_several_threads():
    script = """if True:
        import torch
        from cltheory_core.objectives.regularised import logdet_entropy
        torch.set_num_threads(2)
        torch.manual_seed(0)
        z = (torch.randn(3, 400, 200) @ torch.randn(200, 200)).requires_grad_()
        both = torch.vmap(logdet_entropy)(z), torch.stack([logdet_entropy(one) for one in z])
        torch.testing.assert_close(*both)
        torch.testing.assert_close(*(torch.autograd.grad(h.sum(), z) for h in both))
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=90)  # The fault is a hang.


def test_only_the_neighbour_estimate_sees_that_a_cube_is_no_gaussian():
    cube = torch.rand(4000, 2, generator=seeded())
    assert float(knn_entropy(cube)) == pytest.approx(0, abs=0.06)
    assert float(logdet_entropy(cube)) == pytest.approx(math.log(2 * math.pi * math.e / 12), 0.1)


def test_equal_samples_leave_the_neighbour_estimate_a_finite_gradient():
    z = torch.randn(5, 3, generator=seeded()).repeat(2, 1)[:7].requires_grad_()
    assert torch.autograd.grad(knn_entropy(z), z)[0].isfinite().all()


@pytest.mark.parametrize("entropy", ["logdet", "knn"])
def test_the_regulariser_leads_to_the_variance_one_over_two_lambda(entropy):
    options = {"objective.entropy": entropy, "objective.norm_weight": 2, "objective.beta": 1}
    parameters = {"encoder": "linear", "dataset.dim": 8, "d": 3, "N": 256, "learning_rate": 0.004}
    (result,) = train(
        [configure({"objective": "regularised"} | options | parameters)], analysers={}
    )
    (weight,) = result.network.parameters()
    torch.testing.assert_close(weight @ weight.T, torch.eye(3) / 4, atol=0.035, rtol=0)


def test_beta_is_one_over_d_unless_given_and_zero_leaves_infonce():
    left_out, given, zero = (
        configure(SMALL | {"steps": 5, "objective": "regularised", "objective.beta": beta})
        for beta in (None, 0.25, 0)
    )
    losses = [
        result.metrics["train.loss"]
        for result in train([left_out, given, zero, configure(SMALL | {"steps": 5})], analysers={})
    ]
    assert losses[0] == losses[1] != pytest.approx(losses[2])
    assert losses[2] == pytest.approx(losses[3])


def test_the_supervised_loss_is_the_cross_entropy_of_both_views():
    config = configure(SMALL | {"objective": "supervised"})
    source = config.dataset.open(torch.device("cpu"))
    learner, batch = build_learner(config, source.moments), Feed([config], source).next().row(0)
    each = [
        cross_entropy(learner.classifier(learner.network(x)), batch.labels) for x in batch.views
    ]
    torch.testing.assert_close(learner(batch)["train.loss"], sum(each) / 2)


def test_supervised_training_learns_the_labels_of_stored_data():
    parameters = {"objective": "supervised", "dataset": "digits", "encoder": "mlp", "N": 64}
    (result,) = train([configure(parameters | {"augmentation_strength": 0})], analysers={})
    assert result.metrics["train.accuracy"] > 0.98


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
def test_a_packed_trial_matches_the_same_trial_alone(objective):
    configs = [configure(SMALL | objective | {"steps": 8}, seed=seed) for seed in (0, 1)]
    for config, packed in zip(configs, train(configs, analysers={}), strict=True):
        assert packed.metrics == pytest.approx(train([config], analysers={})[0].metrics, rel=1e-3)


@pytest.mark.parametrize("objective", OBJECTIVES[2:], ids=str)
def test_an_entropy_that_is_nan_leaves_the_rest_of_its_pack_alone(objective):
    configs = [configure(SMALL | objective | {"steps": 40, "temperature": t}) for t in (1e-45, 1)]
    assert [result.state for result in train(configs, analysers={})] == ["diverged", "finished"]


@pytest.mark.parametrize(
    ("parameters", "advice"),
    [
        ({"objective": "supervised"}, "needs labelled data"),
        ({"objective": "regularised", "d": 16, "N": 16}, "use N > d"),
        ({"augmentation": "redraw"}, "needs gaussian_mixture"),
        ({"augmentation": "switch_on"}, "needs sparse_binary"),
    ],
)
def test_parts_that_cannot_work_together_are_refused(parameters, advice):
    with pytest.raises(InvalidInput, match=advice):
        configure(parameters)
