"""What a fit says beyond its exponent: lack of fit, local slopes, floors and predictions."""

import numpy as np
import pytest
from scipy import optimize

from cltheory_service.scaling.fit import FloorLaw, NoFit, PowerLaw, fit_power_law, local_slopes

XS = (8, 16, 32, 64, 128)


def cells(curve, noise=0.0, seeds=3, random=None, xs=XS):
    """Each seed has its own level, and noise that is largest at small x."""
    random = random or np.random.default_rng(0)
    levels = random.normal(1, noise, seeds)
    return {
        (x,): {s: curve(x) * levels[s] * random.normal(1, noise * 16 / x) for s in range(seeds)}
        for x in xs
    }


def power(x):
    return 3 * x**-0.5


def floored(x):
    return 0.2 + 3 / x


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_a_true_power_law_is_said_to_lack_fit_in_at_most_5_percent_of_sweeps(seeds):
    random = np.random.default_rng(0)
    fits = [fit_power_law(["d"], cells(power, 0.05, seeds, random))[0] for _ in range(1000)]
    assert np.mean([fit.lack_of_fit.p_value < 0.05 for fit in fits]) < 0.065


def test_a_curve_gets_the_note_though_its_interval_is_tight():
    fit, notes = fit_power_law(["d"], cells(floored, 0.005))
    assert np.ptp(fit.exponents["d"].ci) < 0.05
    assert notes[0].startswith("lack of fit")
    x, y = np.log(XS), np.log(floored(np.array(XS)))
    residuals = y - np.polyval(np.polyfit(x, y, 1), x)
    assert fit.lack_of_fit.largest_residual == pytest.approx(np.expm1(residuals).max(), abs=0.01)
    assert fit_power_law(["d"], cells(power, 0.005))[1] == []


def test_one_seed_can_only_suggest_a_lack_of_fit():
    fit, notes = fit_power_law(["d"], cells(floored, seeds=1))
    assert (fit.lack_of_fit.p_value, notes[-1].startswith("possible lack")) == (None, True)


def test_local_slopes_follow_a_bend_along_each_axis_and_skip_a_change_of_sign():
    grid = {
        (d, n): {0: min(d, 16) ** 2 / n * (1 if d < 64 else -1)} for d in XS[:4] for n in (2, 4)
    }
    found = {(s.axis, *s.between, *s.at.values()): s.value for s in local_slopes(["d", "N"], grid)}
    along_d = {("d", low, 2 * low, n): slope for low, slope in ((8, 2), (16, 0)) for n in (2, 4)}
    assert found == pytest.approx(along_d | {("N", 2, 4, d): -1 for d in XS[:4]})


@pytest.mark.parametrize("truth", [(0.2, 3, -1), (0.9, -2, -0.3), (-1.5, 4, -0.5), (1, 0.1, 0.7)])
def test_a_planted_floor_is_recovered(truth):
    a, b, c = truth
    fit = FloorLaw(cells(lambda x: a + b * x**c)).describe()
    assert (fit.floor.value, fit.prefactor.value, fit.exponent.value) == pytest.approx(truth, 1e-5)


def test_the_floor_fit_matches_scipy_on_noisy_means():
    data = cells(floored, 0.05)
    means = np.array([np.mean([*cell.values()]) for cell in data.values()])
    theirs, _ = optimize.curve_fit(lambda x, a, b, c: a + b * x**c, XS, means, (0, 1, -1), means)
    assert [estimate.value for _, estimate in FloorLaw(data).describe()] == pytest.approx(
        theirs, 1e-4
    )


def test_the_floors_interval_covers_it_about_95_percent_of_the_time():
    random = np.random.default_rng(0)
    fits = [FloorLaw(cells(floored, 0.01, random=random)).describe() for _ in range(200)]
    covered = [fit.floor.ci[0] <= 0.2 <= fit.floor.ci[1] for fit in fits]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.04)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (cells(floored, xs=XS[:3]), "needs 4 points"),
        (cells(np.log), "logarithm"),
        (cells(lambda x: 1.0), "all equal"),
        (cells(lambda x: 1.0 + (x == 8)), "do not fix it"),
    ],
)
def test_points_that_fix_no_floor_get_the_reason(data, reason):
    with pytest.raises(NoFit, match=reason):
        FloorLaw(data)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_predictions_interval_covers_the_truth_95_percent_of_the_time(sign):
    random = np.random.default_rng(0)
    laws = (PowerLaw(["d"], cells(lambda x: sign * power(x), 0.03, 3, random)) for _ in range(1000))
    intervals = [law.predict([1024]).ci for law in laws]
    covered = [low <= sign * power(1024) <= high for low, high in intervals]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)
