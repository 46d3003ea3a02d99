"""The one-layer CNN, and the analysers of its filters and its sensitivity."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

from cltheory_core import Network, configure, train
from cltheory_core.analysers.gupa.filters import Filters, best_sinusoids
from cltheory_core.analysers.gupa.sensitivity import Sensitivity
from cltheory_core.analysers.subject import TrialSubject
from cltheory_core.encoders.one_layer_cnn import OneLayerCnn
from cltheory_core.training.learners import build_learner
from tests.draws import seeded

CPU = torch.device("cpu")
NOISE = {"dataset": "fractal_noise", "dataset.side": 16, "objective": "gupa"}
GREY = NOISE | {"greyscale": True, "encoder": "one_layer_cnn"}


def wave(down, across, phase=0.7, colour=(1.0,), size=7):
    rows, columns = np.mgrid[:size, :size]
    plane = np.cos(2 * math.pi * (down * rows + across * columns) + phase)
    return torch.from_numpy(np.multiply.outer(colour, plane))


def subject_of(parameters, network=None):
    config = configure(parameters)
    source = config.dataset.open(CPU)
    return TrialSubject(
        config, network or build_learner(config, source.moments).network.eval(), source
    )


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 9, 6), (3, 6, 7)])
@pytest.mark.parametrize("padding", ["circular", "none"])
@pytest.mark.parametrize("activation", ["square", "relu"])
def test_the_features_are_the_mean_of_an_activated_convolution(shape, padding, activation):
    network = OneLayerCnn(filters=5, size=4, padding=padding, activation=activation).build(shape, 3)
    weight, x = next(network.parameters()), torch.randn(6, *shape, generator=seeded())
    tiled = x.tile(2, 2)[..., : shape[1] + 3, : shape[2] + 3] if padding == "circular" else x
    responses = functional.conv2d(tiled, weight)
    expected = getattr(responses, activation)().mean(dim=(2, 3))
    torch.testing.assert_close(network.features(x), expected)
    found = network.features(x).square().sum(), expected.square().sum()
    torch.testing.assert_close(*(torch.autograd.grad(one, weight) for one in found))


@pytest.mark.parametrize("k", [(0.137, -0.291), (0, 0.2), (0.5, 0.5), (0.02, 0.01), (0, 0)])
@pytest.mark.parametrize("colour", [(1.0,), (0.2, -1.0, 0.5)])
def test_a_planted_sinusoid_is_found_between_the_grids_points(k, colour):
    (r2,), (found,) = best_sinusoids(wave(*k, colour=colour)[None])
    assert r2 == pytest.approx(1, abs=1e-4)
    assert found.norm() == pytest.approx(math.hypot(*k), abs=0.005)


def test_what_is_no_single_sinusoid_scores_its_largest_ones_share():
    two = 2 * wave(1 / 7, 0) + wave(3 / 7, 3 / 7)
    assert best_sinusoids(two[None])[0] == pytest.approx(0.8, abs=0.01)
    two_colours = wave(2 / 7, 0, 0, (1, 0, 0)) + wave(2 / 7, 0, math.pi / 2, (0, 1, 0))
    assert best_sinusoids(two_colours[None])[0] == pytest.approx(0.5, abs=0.01)


def test_the_analyser_reads_planted_filters_and_colours_and_untrained_ones_score_the_null():
    subject = subject_of(NOISE | {"encoder": "one_layer_cnn"})
    before = Filters().measure(subject).values
    assert before["sinusoid_r2"] == pytest.approx(before["null_sinusoid_r2"], abs=0.02)
    assert (before["colour_purity"] < 0.45, before["red_green_filters"]) == (True, 0)
    colours = [(1, 1, 1)] * 16 + [(1, 0, -1)] * 12 + [(-1, 2, -1)] * 4
    next(subject.network.parameters()).data = torch.stack([wave(0, 0.2, 1, c) for c in colours])
    expected = {"sinusoid_r2": 1, "filter_frequency": 0.2, "colour_purity": 1, "grey_filters": 0.5}
    expected |= {"blue_yellow_filters": 0.375, "red_green_filters": 0.125}
    assert Filters().measure(subject).values == pytest.approx(before | expected, abs=1e-3)


class Gains(torch.nn.Module):
    def __init__(self, gains):
        super().__init__()
        self.gains = gains

    def forward(self, x):
        return torch.fft.ifft2(torch.fft.fft2(x) * self.gains).real.flatten(1)


@pytest.mark.parametrize(("power", "cutoff"), [(1, 1), (1, 0.3), (0, 1)])
def test_a_planted_whitener_has_the_exponent_one_half_and_a_flat_filter_none(power, cutoff):
    k = torch.hypot(*torch.meshgrid(*[torch.fft.fftfreq(16)] * 2, indexing="ij"))
    network = Network(Gains(k**power * (k <= cutoff)), torch.nn.Identity())
    found = Sensitivity(lowest=0.1, highest=0.3).measure(subject_of(GREY, network)).values
    assert found["whitening_exponent"] == pytest.approx(-power / 2, abs=0.02)
    if power:
        assert found["whitening_above_band"] == pytest.approx(float(cutoff == 1), abs=0.02)


def test_an_empty_band_withholds_the_whitening_alone():
    network = Network(Gains(torch.ones(16, 16)), torch.nn.Identity())
    found = Sensitivity(lowest=0.01, highest=0.02).measure(subject_of(GREY, network))
    assert [*found.values] == ["peak_frequency"]
    assert "the band holds no frequency" in str(found.notes[0])


def test_the_solution_on_fourier_power_whitens_and_an_untrained_network_does_the_opposite():
    crops = NOISE | {"greyscale": True, "augmentation": "circular_crop", "d": 130}
    configs = [configure(crops | {"encoder": "waterfilling"}), configure(GREY | {"steps": 0})]
    solved, untrained = train(configs, analysers={"sensitivity": {"lowest": 0.1, "highest": 0.3}})
    assert solved.metrics["whitening_exponent"] == pytest.approx(-0.5, abs=0.03)
    assert untrained.metrics["whitening_exponent"] == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("d", [16, 40])
def test_the_default_band_is_where_the_solution_under_noise_has_its_power(d):
    noisy = GREY | {"augmentation": "added_noise", "added_noise.sd": 0.03, "d": d}
    (solved,) = train(
        [configure(noisy | {"encoder": "waterfilling"})], analysers={"sensitivity": {}}
    )
    predicted = solved.metrics["solution_whitening_exponent"]
    assert -0.55 < predicted < -0.25
    assert solved.metrics["whitening_exponent"] == pytest.approx(predicted, abs=0.1)
    assert solved.metrics["whitening_above_band"] < 0.3


def test_white_noise_has_no_whitening_exponent():
    found = Sensitivity().measure(subject_of(GREY | {"dataset.exponent": 0}))
    assert ("whitening_exponent" in found.values, "too flat" in found.notes[0].text) == (
        False,
        True,
    )
