import pytest
import torch
from scipy import stats
from torchvision.transforms.v2 import functional as reference

from cltheory_core import configure
from cltheory_core.augmentations.base import Augmentation
from cltheory_core.augmentations.blur import Blur
from cltheory_core.augmentations.colour_jitter import ColourJitter
from cltheory_core.augmentations.crop import Crop, resized_crop
from cltheory_core.augmentations.flip import Flip
from cltheory_core.augmentations.gaussian_channel import GaussianChannel
from cltheory_core.augmentations.grey import Grey
from cltheory_core.augmentations.low_pass import LowPass
from cltheory_core.augmentations.random_scale import RandomScale
from cltheory_core.augmentations.solarise import Solarise
from cltheory_core.data.base import DataInfo, Moments
from cltheory_core.registry import parts
from tests.draws import seeded

COLOUR = DataInfo((3, 12, 16))
MOMENTS = Moments(torch.full((1, 1, 1), 0.5), torch.full((1, 1, 1), 0.3))
STAGES = [part() for part in parts(Augmentation).values()]
EVERY = pytest.mark.parametrize("stage", [s for s in STAGES if not s.needs(COLOUR)], ids=str)


def pictures(n, channels=3):
    return torch.rand(n, channels, 12, 16, generator=seeded(1))


def augment(stage, x, strength, moments=MOMENTS, seed=0):
    return stage.apply(x, stage.draw(x.shape, seeded(seed)), strength, moments)


@EVERY
def test_the_change_starts_from_nothing_and_grows_with_the_strength(stage):
    x = pictures(300)
    changes = [float((augment(stage, x, s) - x).square().mean()) for s in (0, 0.1, 0.5, 1)]
    assert changes[0] < 1e-10 < changes[1] < changes[2] < changes[3]


@EVERY
def test_each_sample_has_its_own_draw_and_the_input_is_untouched(stage):
    x = pictures(1).repeat(50, 1, 1, 1)
    draws = stage.draw(x.shape, seeded())
    strength = 0.5 if stage.name == "masking" else 1.0  # At 1 it hides everything.
    views = stage.apply(x, draws, strength, MOMENTS)
    assert (len(views.unique(dim=0)) > 1) != isinstance(stage, LowPass)  # Which is not random.
    assert torch.equal(x, pictures(1).expand_as(x))
    torch.testing.assert_close(stage.apply(x[7:8], draws[7:8], strength, MOMENTS), views[7:8])


@pytest.mark.parametrize("dataset", ["gaussian", "sparse_binary", "gaussian_mixture"])
def test_the_channels_strength_is_the_noises_share_of_the_variance(dataset):
    source = configure({"dataset": dataset, "dataset.dim": 4}).dataset.open(torch.device("cpu"))
    x = next(source.batches(200_000, seeded(1))).x
    view = augment(GaussianChannel(), x, 0.36, source.moments)
    torch.testing.assert_close(view.var(0), x.var(0), rtol=0.02, atol=0)
    torch.testing.assert_close(view.mean(0), x.mean(0), rtol=0, atol=0.01)
    explained = torch.corrcoef(torch.stack([x[:, 0], view[:, 0]]))[0, 1] ** 2
    assert float(explained) == pytest.approx(0.64, abs=0.01)


def test_eta2_is_claimed_only_for_the_channel_on_gaussian_data():
    assert configure({"augmentation_strength": 0.36}).eta2 == pytest.approx(0.64)
    for dataset in ("laplace", "sparse_binary", "gaussian_mixture", "digits"):
        assert configure({"dataset": dataset, "augmentation": "gaussian_channel"}).eta2 is None


def test_a_crop_matches_torchvision_inside_its_border():
    x = pictures(1)
    ours = resized_crop(x, *torch.tensor([[4 / 16], [3 / 12], [8 / 16], [6 / 12]]))
    theirs = reference.resized_crop(x, top=3, left=4, height=6, width=8, size=[12, 16])
    torch.testing.assert_close(ours[..., 1:-1, 1:-1], theirs[..., 1:-1, 1:-1])


def test_crop_boxes_have_the_stated_areas():
    ramps = torch.stack(torch.meshgrid(*[torch.linspace(0, 1, 32)] * 2, indexing="ij"))
    views = augment(Crop(min_area=0.2), ramps.expand(4000, 2, 32, 32), 0.5)
    heights = (views[:, 0, 20, 0] - views[:, 0, 10, 0]) * 3.1
    widths = (views[:, 1, 0, 20] - views[:, 1, 0, 10]) * 3.1
    quantiles = (heights * widths).quantile(torch.tensor([0, 0.5, 1]))
    assert quantiles.tolist() == pytest.approx([0.6, 0.8, 1], abs=0.01)
    assert float(torch.maximum(heights, widths).max()) < 1.001
    assert float((widths / heights).max()) == pytest.approx((4 / 3) ** 0.5, abs=0.01)


@pytest.mark.parametrize("channels", [1, 3])
def test_colour_jitter_matches_torchvision(channels):
    x, stage = pictures(20, channels), ColourJitter(probability=1)
    draws = stage.draw(x.shape, seeded())
    amounts = (0.9 * (2 * draws[:, 1:] - 1)).tolist()
    for image, view, (b, c, s, h) in zip(
        x, stage.apply(x, draws, 0.9, MOMENTS), amounts, strict=True
    ):
        image = reference.adjust_contrast(
            reference.adjust_brightness(image, 1 + 0.8 * b), 1 + 0.8 * c
        )
        image = reference.adjust_hue(reference.adjust_saturation(image, 1 + 0.8 * s), 0.2 * h)
        torch.testing.assert_close(view, image, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("stage", "expected", "share"),
    [
        (Flip(), reference.horizontal_flip, 0.25),
        (Grey(), lambda x: reference.rgb_to_grayscale(x, 3), 0.2),
        (Solarise(threshold=0.7), lambda x: reference.solarize(x, 0.7), 0.1),
    ],
)
def test_flip_grey_and_solarise_match_torchvision_on_their_share_of_the_images(
    stage, expected, share
):
    x = pictures(3000)
    views = augment(stage, x, 0.5)
    changed = (views != x).flatten(1).any(1)
    assert float(changed.float().mean()) == pytest.approx(share, abs=0.025)
    torch.testing.assert_close(views[changed], expected(x[changed]), atol=2e-4, rtol=0)


@pytest.mark.parametrize(("window", "pixels"), [(0.1, 3), (0.6, 7)])
@pytest.mark.parametrize("channels", [1, 3])
def test_blur_matches_torchvision_on_its_share_of_the_images(channels, window, pixels):
    x, stage = pictures(20, channels), Blur(window=window, max_sigma=3.1)
    draws = stage.draw(x.shape, seeded())
    views = stage.apply(x, draws, 0.5, MOMENTS)
    for image, view, (chance, size) in zip(x, views, draws.tolist(), strict=True):
        blurred = reference.gaussian_blur(image, [pixels] * 2, [0.1 + 3 * size] * 2)
        torch.testing.assert_close(view, blurred if chance < 0.5 else image)


def two_views(parameters, strength):
    config = configure(parameters)
    source = config.dataset.open(torch.device("cpu"))
    x, labels = next(source.batches(100_000, seeded(1)))
    (stage,) = config.augmentations
    views = [augment(stage, x, strength, source.moments, seed) for seed in (2, 3)]
    return x, labels, views, source.moments


def test_switching_on_keeps_the_ones_and_turns_that_share_of_the_zeros():
    parameters = {"dataset": "sparse_binary", "dataset.dim": 16, "augmentation": "switch_on"}
    x, _, (view, _), _ = two_views(parameters, 0.01)
    assert view[x == 1].min() == 1
    assert float(view[x == 0].mean()) == pytest.approx(0.01, rel=0.03)


@pytest.mark.parametrize("strength", [0, 0.4, 1])
def test_redrawn_views_share_their_component_and_the_rest_by_the_strength(strength):
    parameters = {"dataset": "gaussian_mixture", "dataset.dim": 128, "augmentation": "redraw"}
    _, labels, views, moments = two_views(parameters, strength)
    first, second = (view - moments.components.mean[labels] for view in views)
    assert float(first.var()) == pytest.approx(0.5, rel=0.01)
    assert float((first * second).mean()) == pytest.approx(0.5 * (1 - strength), abs=0.005)


def test_redrawing_keeps_the_law_of_a_mixture_whose_components_overlap():
    parameters = {"dataset": "gaussian_mixture", "dataset.dim": 2, "dataset.components": 3}
    x, _, (view, _), _ = two_views(parameters | {"augmentation": "redraw"}, 1)
    torch.testing.assert_close(view.T.cov(), x.T.cov(), atol=0.02, rtol=0)
    torch.testing.assert_close(view.mean(0), x.mean(0), atol=0.015, rtol=0)


def test_a_random_scale_is_one_log_normal_factor_for_each_sample():
    views = augment(RandomScale(sd=0.4), torch.ones(20_000, 3), 0.5)
    assert (views == views[:, :1]).all()
    assert stats.kstest(views[:, 0], stats.lognorm(0.2).cdf).pvalue > 0.01
