import pytest
import torch

from cltheory_core import configure, train
from cltheory_core.theory.infonce import linear_population_loss, uniform_potential

LEAST_SQUARES = {"objective": "squared_error", "dataset": "digits", "encoder": "linear", "d": 16}
LEAST_SQUARES |= {"augmentation_strength": 0, "N": 256, "schedule": "cosine"}


@pytest.mark.parametrize(
    ("steps", "rate", "converged"), [(600, 0.01, 1), (20, 0.01, 0), (100, 1e-9, 0)]
)
def test_only_a_loss_that_fell_and_then_stayed_has_converged(steps, rate, converged):
    config = configure(LEAST_SQUARES | {"steps": steps, "learning_rate": rate})
    (result,) = train([config], analysers={})
    assert result.metrics["train.converged"] == converged


def test_on_one_full_batch_the_falls_are_those_of_the_training_curve():
    """Each point of the curve is the loss before its update."""
    full = LEAST_SQUARES | {"N": 1438, "schedule": "constant", "learning_rate": 0.01}
    full |= {"augmentation": "gaussian_channel"}
    short, long = train([configure(full | {"steps": n}) for n in (8, 9)], analysers={})
    curve = [m.value for m in long.measurements if m.metric == "train.loss"]
    falls = short.metrics["train.whole_fall"], short.metrics["train.late_fall"]
    assert falls == pytest.approx((curve[0] - curve[8], curve[4] - curve[8]), rel=1e-3)


@pytest.mark.parametrize("optimiser", ["sgd", "adam", "adamw"])
def test_weight_decay_leaves_out_biases_and_normalisation_layers(optimiser):
    def weights(**options):
        parameters = {
            "projector": "mlp",
            "projector_width": 8,
            "dataset.dim": 8,
            "d": 4,
            "steps": 1,
        }
        (result,) = train(
            [configure(parameters | {"optimiser": optimiser} | options)], analysers={}
        )
        return dict(result.network.named_parameters())

    free, default = weights(), weights(weight_decay=50)
    every = weights(weight_decay=50, decay_biases=True)
    assert all(torch.equal(default[n], w) == (w.ndim == 1) for n, w in free.items())
    assert all(torch.equal(default[n], w) for n, w in every.items() if w.ndim > 1)
    assert any(not torch.equal(default[n], w) for n, w in every.items() if w.ndim == 1)


def test_a_linear_maps_population_loss_matches_a_simulation():
    x, noise = torch.randn(2, 400_000, 8, generator=torch.Generator().manual_seed(0))
    cosine = torch.cosine_similarity(x, 0.64 * x + (1 - 0.64**2) ** 0.5 * noise).mean()
    expected = uniform_potential(8, 0.2) - float(cosine) / 0.2
    assert linear_population_loss(8, 0.2, 0.64) == pytest.approx(expected, abs=0.005)
