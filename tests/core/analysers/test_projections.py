import numpy as np
import pytest
import torch
from scipy import stats

from cltheory_core import configure, train
from cltheory_core.analysers.infonce._normality import (
    direction_figures,
    joint_normality,
    kolmogorov_distance,
    mardia,
    normality,
    null_direction_figures,
    null_figures,
    worst_projection,
)
from cltheory_core.analysers.subject import Unmeasurable
from tests.draws import seeded, sphere


def test_mardias_figures_equal_their_definitions_over_all_pairs():
    x = torch.randn(80, 3, generator=seeded()).double().exp()
    centred = (x - x.mean(0)).numpy()
    g = centred @ np.linalg.inv(np.cov(centred.T, bias=True)) @ centred.T
    assert [float(b) for b in mardia(x)] == pytest.approx(
        [(g**3).mean(), (g.diagonal() ** 2).mean()]
    )


def test_normal_coordinates_that_are_not_jointly_normal_fail_only_the_joint_test():
    x = torch.randn(40, 4000, 2, generator=seeded())
    same_sign = x.abs() * x[..., :1].sign()
    assert normality(same_sign.transpose(0, 1).flatten(1))["anderson_pass"] > 0.85
    assert joint_normality(same_sign)["mardia_pass"] == 0
    assert joint_normality(x)["mardia_pass"] > 0.85


def test_dependent_coordinates_have_no_joint_figure():
    x = torch.randn(100, 2, generator=seeded())
    with pytest.raises(Unmeasurable, match="linearly dependent"):
        mardia(torch.cat([x, x.sum(1, keepdim=True)], dim=1))


def test_the_kolmogorov_distance_matches_scipy():
    x = torch.randn(300, 2, generator=seeded()).double() ** torch.tensor([1, 2])
    expected = [stats.kstest(stats.zscore(c, ddof=1), "norm").statistic for c in x.T.numpy()]
    assert kolmogorov_distance(x).tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    "bend", [torch.sign, torch.abs, lambda t: t**3], ids=["two clusters", "skewed", "heavy tails"]
)
def test_the_search_finds_a_hidden_direction_that_no_coordinate_shows(bend):
    x = torch.randn(8192, 32, generator=seeded())
    x[:, 0] = bend(x[:, 0]) / bend(x[:, 0]).std()
    rotated = x @ torch.linalg.qr(torch.randn(32, 32, generator=seeded(1))).Q
    assert float(kolmogorov_distance(rotated).median()) < 0.012
    found = worst_projection(rotated, seeded(2))[:, 0]
    assert abs(np.corrcoef(found, x[4096:, 0])[0, 1]) > 0.98


def test_on_the_sphere_the_search_does_no_better_than_the_null():
    found = [direction_figures(worst_projection(sphere(512, 16, s), seeded(s))) for s in range(200)]
    for name, null in null_direction_figures(256, 16).items():
        assert np.mean([figures[name] for figures in found]) == pytest.approx(null, rel=0.08)


def test_the_gaussian_null_passes_95_percent_of_every_test():
    null = null_figures(2000, 4, None)
    passes = [null[f"{test}_pass"] for test in ("anderson", "dagostino", "mardia")]
    assert passes == pytest.approx([0.95] * 3, abs=0.03)
    assert null["mardia_skewness"] == pytest.approx(6 * 20 / 2000, rel=0.06)


def test_the_spheres_null_matches_whole_points_of_the_sphere():
    whole = normality(torch.cat([sphere(2000, 16, seed) for seed in range(60)], dim=1))
    null = null_figures(2000, 4, 16)
    assert {name: null[name] for name in whole} == pytest.approx(whole, abs=0.05)
    assert null["anderson_pass"] < 0.8
    assert null["mardia_kurtosis"] == pytest.approx(-6 / 18, abs=0.006)


def test_the_null_of_the_worst_direction_nears_the_spheres_exact_distance():
    null = null_direction_figures(500_000, 8)
    assert null["worst_direction_ks"] == pytest.approx(0.018614, abs=0.001)


@pytest.mark.parametrize("d", [2, 8])
def test_every_normality_figure_has_its_null(d):
    config = configure({"encoder": "linear", "d": d, "steps": 1})
    found = train([config], analysers={"gaussianity": {"samples": 512}})[0].control
    figures = {name for name in found if not name.startswith("null_")} - {"normality_samples"}
    assert len(figures) == 18
    assert {f"null_{name}" for name in figures} <= found.keys()


def test_gaussianity_can_be_measured_on_a_second_data_set():
    def anderson(trained_on, **options):
        config = configure(
            {"dataset": trained_on, "dataset.dim": 2, "encoder": "linear", "steps": 0, "d": 2}
        )
        asked = {"gaussianity": {"inputs": "clean", "samples": 4000} | options}
        return train([config], analysers=asked)[0].metrics["anderson_mean"]

    assert (
        anderson("gaussian")
        < 1
        < 5
        < anderson("gaussian", dataset="laplace")
        == anderson("laplace")
    )
