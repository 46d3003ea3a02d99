"""Each baseline against a slow literal version or a closed form, and all of them in packs."""

import copy
import itertools
import math

import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity, normalize

from cltheory_core import configure, train
from cltheory_core.objectives.barlow_twins import barlow_terms
from cltheory_core.objectives.sigreg import epps_pulley, sigreg
from cltheory_core.objectives.vicreg import vicreg_terms
from cltheory_core.training import convergence
from cltheory_core.training.feed import Feed
from cltheory_core.training.trainer import PackTrainer
from tests.core.devices import DEVICES, label
from tests.draws import seeded

SMALL = {"dataset.dim": 8, "mlp.width": 16, "d": 8, "N": 16, "steps": 6, "log_points": 6}
CPU = torch.device("cpu")


def first_step(parameters):
    config = configure(SMALL | parameters)
    learner = PackTrainer([config], [], CPU).members[0].learner
    return learner, Feed([config], config.dataset.open(CPU)).next().row(0)


def assert_same_loss_and_gradient(learner, batch, expected):
    losses = learner(batch)["train.loss"], expected
    torch.testing.assert_close(*losses, rtol=1e-4, atol=1e-6)
    weights = [weight for weight in learner.parameters() if weight.requires_grad]
    gradients = (torch.autograd.grad(loss, weights) for loss in losses)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("stop", [True, False])
def test_simsiam_is_minus_the_cosine_with_a_target_that_gets_no_gradient(stop):
    learner, batch = first_step({"objective": "simsiam", "simsiam.stop_gradient": stop})
    z1, z2 = map(learner.network, batch.views)
    p1, p2 = learner.predictor(torch.cat([z1, z2])).chunk(2)
    t1, t2 = (z.detach() if stop else z for z in (z1, z2))
    expected = -(cosine_similarity(p1, t2).mean() + cosine_similarity(p2, t1).mean()) / 2
    assert_same_loss_and_gradient(learner, batch, expected)


def test_byol_is_the_squared_distance_to_the_other_views_target():
    learner, batch = first_step({"objective": "byol"})
    learner.target.network.projector.weight.mul_(-2)
    p1, p2 = learner.predictor(learner.network(batch.views.flatten(0, 1))).chunk(2)
    t1, t2 = map(learner.target.network, batch.views)
    pairs = [(p1, t2), (p2, t1)]
    expected = sum((normalize(p) - normalize(t)).square().sum(dim=1).mean() for p, t in pairs)
    assert_same_loss_and_gradient(learner, batch, expected)


@pytest.mark.parametrize(("name", "options"), [("byol", {}), ("vje", {"vje.target": "ema"})])
def test_a_moving_average_trails_its_network_ever_more_slowly_and_is_never_decayed(name, options):
    options = options | {f"{name}.target_momentum": 0.6, "weight_decay": 0.1, "learning_rate": 0.1}
    trainer = PackTrainer([configure(SMALL | {"objective": name} | options)], [], CPU)
    learner = trainer.members[0].learner
    average = copy.deepcopy(learner.network.state_dict())
    for step in range(6):
        trainer._update()
        tau = 1 - 0.4 * (math.cos(math.pi * step / 6) + 1) / 2
        now = learner.network.state_dict()
        average = {key: tau * average[key] + (1 - tau) * now[key] for key in now}
    torch.testing.assert_close(learner.target.network.state_dict(), average)


def views():
    z = torch.randn(2, 40, 5, generator=seeded(), dtype=torch.float64)
    return (z + z[0]) @ torch.rand(5, 5, generator=seeded(1), dtype=torch.float64) * 0.5 + 3


def test_vicregs_terms_match_numpy():
    a, b = views().numpy()
    off = ~np.eye(5, dtype=bool)
    variance = np.mean([np.maximum(0, 1 - np.sqrt(v.var(axis=0, ddof=1) + 1e-4)) for v in (a, b)])
    covariance = sum((np.cov(v.T)[off] ** 2).sum() / 5 for v in (a, b))
    assert 0 < variance < 1
    expected = [((a - b) ** 2).mean(), variance, covariance]
    assert [*map(float, vicreg_terms(views()))] == pytest.approx(expected)


def test_barlow_twins_terms_match_numpy():
    a, b = views().numpy()
    c = np.corrcoef(a.T, b.T)[:5, 5:]
    expected = [((1 - np.diag(c)) ** 2).sum(), (c[~np.eye(5, dtype=bool)] ** 2).sum()]
    assert [*map(float, barlow_terms(views()))] == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"objective": "vicreg"}, {"invariance": 25, "sd_shortfall": 25, "redundancy": 1}),
        ({"objective": "barlow_twins"}, {"invariance": 1, "redundancy": 0.005}),
        ({"objective": "sigreg"}, {"invariance": 0.95, "epps_pulley": 0.05}),
    ],
)
def test_a_loss_weighs_its_terms_as_its_paper_does(options, weights):
    learner, batch = first_step(options)
    curves = learner(batch)
    expected = sum(weight * curves[f"train.{term}"] for term, weight in weights.items())
    torch.testing.assert_close(curves["train.loss"], expected)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (0, 0), (2, 0), (0.5, 1)])
def test_the_epps_pulley_statistic_matches_its_closed_form(scale, shift):
    x = shift + scale * torch.randn(64, generator=seeded(), dtype=torch.float64)
    pairs = torch.exp(-(x[:, None] - x).square() / 2).mean()
    integral = pairs - math.sqrt(2) * torch.exp(-x.square() / 4).mean() + 1 / math.sqrt(3)
    expected = 64 * math.sqrt(2 * math.pi) * integral
    torch.testing.assert_close(epps_pulley(x), expected, rtol=1e-4, atol=0)


def test_sigreg_is_small_only_on_an_isotropic_gaussian():
    z, directions = (
        torch.randn(400, 128, 3, generator=seeded()),
        torch.randn(8, 3, generator=seeded(1)),
    )
    null = math.sqrt(2 * math.pi) * (1 - 1 / math.sqrt(3))
    assert float(sigreg(z, directions)) == pytest.approx(null, abs=0.07)
    assert sigreg(z[:8] * torch.tensor([1, 1, 0]), directions) > 3 * null


def test_sigreg_makes_an_mlps_embedding_standard():
    parameters = {"objective": "sigreg", "d": 4, "N": 128, "steps": 150, "learning_rate": 0.01}
    config = configure(SMALL | parameters | {"sigreg.slices": 16, "augmentation_strength": 0.1})
    (result,) = train([config], analysers={})
    z = result.network(torch.randn(4096, 8, generator=seeded())).detach()
    torch.testing.assert_close(z.T.cov(), torch.eye(4), atol=0.25, rtol=0)


def test_simsiam_collapses_without_its_stop_gradient():
    parameters = {"objective": "simsiam", "d": 16, "N": 64, "steps": 200, "learning_rate": 0.01}
    parameters |= {"simsiam.stop_gradient": False}
    (result,) = train([configure(SMALL | parameters)], analysers={"spectrum": {"samples": 512}})
    assert (result.control["collapsed"], result.metrics["collapsed"]) == (0, 1)


OBJECTIVES = [
    *(
        {"objective": name}
        for name in ("simsiam", "byol", "vicreg", "barlow_twins", "sigreg", "vje")
    ),
    *(
        {"objective": name}
        for name in ("gupa", "euclidean_infonce", "spectral_contrastive", "laplacian_eigenmaps")
    ),
    *({"objective": name} for name in ("dcl", "debiased", "moco", "dino")),
    {"objective": "squared_error", "dataset": "gaussian_mixture"},
    {
        "objective": "vje",
        "vje.target": "ema",
        "vje.samples": 2,
        "projector": "mlp",
        "projector_width": 8,
    },
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("parameters", OBJECTIVES, ids=label)
def test_an_objective_trains_in_a_pack_as_it_does_alone(parameters, device):
    # Not Adam: a bias that the loss ignores has a gradient of pure rounding, which it magnifies.
    parameters = SMALL | parameters | {"optimiser": "sgd", "learning_rate": 0.002}
    configs = [
        configure(parameters | {"augmentation_strength": strength}, seed=seed)
        for seed, strength in itertools.product((0, 1), (0.2, 0.6))
    ]
    packed = train(configs, analysers={}, device=device)
    for config, member in zip(configs[::3], packed[::3], strict=True):
        (alone,) = train([config], analysers={}, device=device)
        logged = {metric.name for metric in (*config.objective.curves, *convergence.METRICS)}
        assert {m.metric for m in alone.measurements} == logged
        values = ([m.value for m in result.measurements] for result in (member, alone))
        assert next(values) == pytest.approx(next(values), rel=1e-3, abs=1e-5)
        states = (result.network.state_dict() for result in (member, alone))
        torch.testing.assert_close(*states, rtol=1e-4, atol=1e-5)
