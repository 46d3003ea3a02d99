import math

import pytest
from scipy import integrate, stats

from cltheory_core.theory.infonce import gaussian_norm_cv, sphere_excess_kurtosis, uniform_potential


def coordinate_law(d):
    """One coordinate of a uniform point on the sphere is a stretched beta variable."""
    return stats.beta((d - 1) / 2, (d - 1) / 2, loc=-1, scale=2)


@pytest.mark.parametrize(
    ("d", "potential", "cv"),
    [
        (8, 4.435594, 0.253622),
        (32, 1.497904, 0.125480),
        (128, 0.389460, 0.062561),
        (512, 0.097638, 0.031258),
    ],
)
def test_closed_forms_match_the_check_values(d, potential, cv):
    assert uniform_potential(d, 0.1) == pytest.approx(potential, abs=1e-6)
    assert gaussian_norm_cv(d) == pytest.approx(cv, abs=1e-6)


@pytest.mark.parametrize("d", [3, 16, 300, 4096])
@pytest.mark.parametrize("temperature", [0.01, 0.5, 10])
def test_the_uniform_potential_matches_its_integral(d, temperature):
    law = coordinate_law(d)
    integral, _ = integrate.quad(
        lambda s: math.exp(s / temperature + law.logpdf(s)), -1, 1, points=[-0.1, 0, 0.1, 0.9]
    )
    assert uniform_potential(d, temperature) == pytest.approx(math.log(integral), abs=1e-7)


@pytest.mark.parametrize("d", [2, 8, 100])
def test_kurtosis_and_shell_match_scipys_laws(d):
    assert sphere_excess_kurtosis(d) == pytest.approx(coordinate_law(d).stats("k"))
    assert gaussian_norm_cv(d) == pytest.approx(stats.chi(d).std() / stats.chi(d).mean())


def test_the_shell_stays_accurate_at_the_largest_d():
    assert gaussian_norm_cv(65536) == pytest.approx((2 * 65536) ** -0.5, rel=1e-4)
