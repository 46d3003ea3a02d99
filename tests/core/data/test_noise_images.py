"""Noise images, grey images, and the augmentations whose effect on a spectrum is known."""

import math

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from cltheory_core import InvalidInput, configure, solve_gupa, train
from cltheory_core.analysers.subject import TrialSubject
from cltheory_core.augmentations.circular_crop import CircularCrop
from cltheory_core.augmentations.low_pass import GaussianBlur
from cltheory_core.data.arrays import Arrays
from cltheory_core.data.synthetic.noise_images import DeadLeaves
from cltheory_core.encoders.fourier_power import Powers
from cltheory_core.theory.gupa import distinct_frequencies
from cltheory_core.training.feed import Feed
from tests.draws import seeded

CPU = torch.device("cpu")
FRACTAL = {"dataset": "fractal_noise", "dataset.side": 8, "dataset.channels": 1}


def draw(parameters, count, datasets=None):
    source = configure(parameters, datasets=datasets).dataset.open(CPU)
    return next(source.batches(count, seeded())).x, source.moments


def radii(side):
    return np.hypot(*np.meshgrid(*[np.fft.fftfreq(side)] * 2))


def feature_pairs(parameters, count):
    config = configure(FRACTAL | {"augmentation_strength": 1} | parameters)
    pairs = TrialSubject(config, None, config.dataset.open(CPU)).training_pairs("train", count)
    centred = torch.cat([*pairs], dim=1).flatten(0, 1) - 0.5
    return Powers((1, 8, 8))(centred).unflatten(0, (2, -1)).double()


def costs(pairs):
    return ((pairs[0] - pairs[1]).square().mean(dim=0) / pairs.flatten(0, 1).var(dim=0)).numpy()


@pytest.fixture
def streaks():
    """Oblong images whose channels are shifted copies, so that the cross-spectrum is complex."""
    white = np.random.default_rng(0).random((500, 6, 9))
    red = (white + np.roll(white, (1, 2), (1, 2))) / 2
    x = np.stack([red, np.roll(red, 1, 2) * 0.5, white * 0.3 + 0.6], axis=-1).astype("float32")
    return {"streaks": Arrays.split(x, np.arange(500) % 2)}


@pytest.mark.parametrize(("exponent", "side"), [(0, 16), (1.5, 15), (3, 16)])
def test_fractal_noise_has_its_exponent_and_the_analyser_finds_it(exponent, side):
    chosen = FRACTAL | {"dataset.exponent": exponent, "dataset.side": side, "dataset.sd": 0.1}
    x, moments = draw(chosen, 4000)
    power = np.square(np.abs(np.fft.fft2(x[:, 0] - 0.5))).mean(axis=0)
    flattened = (power * radii(side) ** exponent).flatten()[1:]
    assert flattened == pytest.approx(np.full_like(flattened, flattened.mean()), rel=0.1)
    assert (x.mean(), x.std()) == pytest.approx((moments.mean.item(), moments.sd.item()), rel=0.02)
    config = configure(chosen | {"steps": 0, "encoder": "linear"})
    (result,) = train([config], analysers={"power_spectrum": {"samples": 4000}})
    assert result.metrics["power_exponent"] == pytest.approx(exponent, abs=0.03)


def test_dead_leaves_are_flat_patches_with_the_models_chance_of_two_pixels_sharing_one():
    x = DeadLeaves(side=16, channels=1, least_radius=0.1).draw(1500, seeded()).x[:, 0]
    assert (x.mean(), x.std()) == pytest.approx((0.5, 12**-0.5), abs=0.005)
    # Of the discs that cover either pixel, the top one must cover both.
    r, gap = np.linspace(0.1, 0.5, 4000), 1 / 16
    lens = 2 * r**2 * np.arccos(gap / (2 * r)) - gap / 2 * np.sqrt(4 * r**2 - gap**2)
    both, one = (lens / r**3).sum(), (np.pi / r).sum()
    for same in (x == x.roll(1, 1), x == x.roll(1, 2), x[:, 0] == x[:, -1]):
        assert same.float().mean() == pytest.approx(both / (2 * one - both), abs=0.015)


def test_matched_noise_has_the_originals_covariance_at_every_shift(streaks):
    noise, moments = draw({"dataset": "matched_noise", "dataset.like": "streaks"}, 8000, streaks)
    original = torch.from_numpy(streaks["streaks"].x_train).movedim(-1, 1)
    for shift in ((0, 0), (0, 1), (0, -1), (1, 2), (1, -2)):
        found, expected = (
            torch.einsum("nahw,nbhw->ab", x, x.roll(shift, (2, 3))) / x[:, 0].numel()
            for x in (noise - moments.mean, original - moments.mean)
        )
        torch.testing.assert_close(found, expected, atol=4e-4, rtol=0)
    assert (noise - moments.mean)[:, 2].pow(4).mean() / moments.sd[2] ** 4 > 2.9  # Uniform: 1.8.


def test_matched_noise_is_known_by_its_originals_content_and_is_not_the_original(streaks):
    def fingerprint(datasets=None, **parameters):
        named = {name.replace("like", "dataset.like"): value for name, value in parameters.items()}
        return configure(named, datasets=datasets).fingerprint

    own = fingerprint(streaks, dataset="matched_noise", like="streaks")
    assert own == fingerprint({"b": streaks["streaks"]}, dataset="matched_noise", like="b")
    assert own != fingerprint(streaks, dataset="streaks")
    assert own != fingerprint(dataset="matched_noise") != fingerprint(dataset="digits")


@pytest.mark.parametrize(
    ("parameters", "complaint"),
    [
        ({"dataset": "matched_noise", "dataset.like": "digit"}, "did you mean digits"),
        ({"dataset": "matched_noise", "dataset.like": "dead_leaves"}, "not stored images"),
        ({"dataset": "matched_noise", "dataset.like": "matched_noise"}, "not stored images"),
        ({"dataset": "fractal_noise", "dataset.channels": 2}, "use 1 or 3"),
        ({"greyscale": True}, "not colour images"),
    ],
)
def test_data_that_cannot_be_made_is_refused(parameters, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        configure(parameters)


def test_greyscale_is_pillows_luma_with_its_own_moments(images):
    data = {"photos": Arrays(**images)}
    x, moments = draw({"dataset": "photos", "greyscale": True}, 136, data)
    grey = np.stack([Image.fromarray(one).convert("L") for one in images["x_train"]]) / 255
    assert np.sort(x[:, 0], axis=0) == pytest.approx(np.sort(grey, axis=0), abs=0.6 / 255)
    assert moments.mean.item() == pytest.approx(float(x.mean()), rel=1e-3)
    assert moments.sd.item() == pytest.approx(float(x.std()), rel=1e-3)


def test_a_circular_crop_is_a_roll_and_every_roll_is_as_likely():
    x = torch.arange(12.0).view(1, 1, 3, 4).expand(6000, 2, 3, 4)
    views = CircularCrop().apply(x, CircularCrop().draw(x.shape, seeded()), 1, None)
    found, counts = views.unique(dim=0, return_counts=True)
    rolls = torch.stack([x[0].roll((i, j), (1, 2)) for i in range(3) for j in range(4)])
    assert torch.equal(found, rolls.unique(dim=0))
    assert counts.tolist() == pytest.approx([500] * 12, abs=80)


def test_the_gaussian_blur_is_scipys_with_wrapping():
    x = torch.rand(2, 3, 15, 20, generator=seeded())
    expected = ndimage.gaussian_filter(x, (0, 0, 1.5, 1.5), mode="wrap", truncate=6)
    assert GaussianBlur(sigma=3).apply(x, None, 0.5, None) == pytest.approx(expected, abs=1e-4)


def test_each_augmentation_leaves_free_the_frequencies_that_theory_says():
    k = radii(8).flatten()[distinct_frequencies(8, 8)]
    assert len(k) == 34
    assert costs(feature_pairs({"augmentation": "circular_crop"}, 500)).max() < 1e-9
    offsets = costs(feature_pairs({"augmentation": "linear_jitter", "linear_jitter.gain": 0}, 500))
    assert ((offsets < 1e-9) == (k > 0)).all()
    blurred = costs(feature_pairs({"augmentation": "ideal_blur", "anchor": "clean"}, 500))
    assert ((blurred < 1e-9) == (k <= 0.25)).all()
    assert blurred[k > 0.25].min() > 1


def test_blur_and_noise_give_the_cost_that_theory_derives():
    views = {"augmentation": "gaussian_blur+added_noise", "gaussian_blur.sigma": 0.5}
    pairs = feature_pairs(views | {"added_noise.sd": 0.1}, 60_000)
    g = np.maximum(radii(8), 1 / 8) ** -2.0
    bg = 0.25**2 * g / g.mean() * np.exp(-4 * (math.pi * 0.5 * radii(8)) ** 2)
    expected = 2 * (1 - (bg / (bg + 0.1**2)) ** 2).flatten()[distinct_frequencies(8, 8)]
    assert costs(pairs) == pytest.approx(expected, rel=0.05)
    solved = solve_gupa(*pairs, d=8, temperature=0.05)
    assert solved.costs.numpy() == pytest.approx(np.sort(expected), rel=0.06)


def test_frequencies_that_a_blur_removes_from_both_views_are_no_features():
    solved = solve_gupa(*feature_pairs({"augmentation": "ideal_blur"}, 900), d=20, temperature=0.1)
    assert len(solved.costs) == 7


def test_a_clean_anchor_is_the_sample_itself():
    clean, plain = (
        Feed([config], config.dataset.open(CPU)).next().row(0).views
        for config in (configure({"anchor": "clean"}), configure({"augmentation_strength": 0}))
    )
    assert torch.equal(clean[0], plain[0])
    assert (clean[0] * clean[1]).mean() == pytest.approx(0.5**0.5, abs=0.02)
