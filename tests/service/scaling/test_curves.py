"""What a fit says beyond its exponent: lack of fit, local slopes, floors and predictions."""

import numpy as np
import pytest
from scipy import optimize

from benchmarks import coverage
from benchmarks.coverage import ACCURACY
from cltheory_core.metrics import Metric
from cltheory_service.scaling import fit as fitting
from cltheory_service.scaling import floor
from cltheory_service.scaling.fit import NoFit, local_slopes
from cltheory_service.scaling.prediction import predict
from tests.service.scaling.test_fit import DEVIATION, fit_power_law

XS = (8, 16, 32, 64, 128)
LOSS = Metric("loss", "")


def cells(curve, noise=0.0, seeds=3, random=None, xs=XS):
    """Each seed has its own level, and noise that is largest at small x."""
    random = random or np.random.default_rng(0)
    levels = random.normal(1, noise, seeds)
    return {
        (x,): {s: curve(x) * levels[s] * random.normal(1, noise * 16 / x) for s in range(seeds)}
        for x in xs
    }


def floor_law(data):
    return floor.FloorLaw(data, LOSS)


def power(x):
    return 3 * x**-0.5


def floored(x):
    return 0.2 + 3 / x


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_a_true_power_law_is_said_to_lack_fit_in_at_most_5_percent_of_sweeps(seeds):
    random = np.random.default_rng(0)
    fits = [fit_power_law(["d"], cells(power, 0.05, seeds, random))[0] for _ in range(600)]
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
    found = {
        (s.axis, *s.between, *s.at.values()): s.value
        for s in local_slopes(["d", "N"], grid, DEVIATION)
    }
    along_d = {("d", low, 2 * low, n): slope for low, slope in ((8, 2), (16, 0)) for n in (2, 4)}
    assert found == pytest.approx(along_d | {("N", 2, 4, d): -1 for d in XS[:4]})


@pytest.mark.parametrize("truth", [(0.2, 3, -1), (0.9, -2, -0.3), (-1.5, 4, -0.5), (1, 0.1, 0.7)])
def test_a_planted_floor_is_recovered(truth):
    a, b, c = truth
    fit = floor_law(cells(lambda x: a + b * x**c)).describe()
    assert (fit.floor.value, fit.prefactor.value, fit.exponent.value) == pytest.approx(truth, 1e-5)


def test_the_floor_fit_matches_scipy_on_noisy_means():
    data = cells(floored, 0.05)
    means = np.array([np.mean([*cell.values()]) for cell in data.values()])
    theirs, _ = optimize.curve_fit(lambda x, a, b, c: a + b * x**c, XS, means, (0, 1, -1), means)
    assert [
        estimate.value for _, estimate in floor_law(data).describe() if _ != "range"
    ] == pytest.approx(theirs, 1e-4)


def test_the_floors_interval_covers_it_about_95_percent_of_the_time():
    random = np.random.default_rng(0)
    fits = [floor_law(cells(floored, 0.01, random=random)).describe() for _ in range(200)]
    covered = [fit.floor.ci[0] <= 0.2 <= fit.floor.ci[1] for fit in fits]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.04)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (cells(floored, xs=XS[:3]), "needs 4 points"),
        (cells(lambda x: x / 32 + 32 / x, 0.001), "turns"),
        (cells(np.log), "logarithm"),
        (cells(lambda x: 1.0), "all equal"),
        (cells(lambda x: 1.0 + (x == 8)), "do not fix it"),
    ],
)
def test_points_that_fix_no_floor_get_the_reason(data, reason):
    with pytest.raises(NoFit, match=reason):
        floor_law(data)


@pytest.mark.parametrize("seeds", [3, 10])
@pytest.mark.parametrize("world", [coverage.synthetic, coverage.stored_mean, coverage.accuracy])
def test_every_kind_of_interval_covers_and_is_of_use(world, seeds):
    """200 runs leave a coverage of 95% uncertain by 1.5 points. The benchmark has 2,000."""
    for kind, (covered, width, withheld) in coverage.simulate(world, seeds, 200, 0).items():
        assert covered >= 0.9, kind
        assert (width < (0.45 if "prediction" in kind else 0.15), withheld < 0.45) == (True, True)


@pytest.mark.parametrize(
    ("metric", "curve"),
    [
        (DEVIATION, lambda x: -6 / (x + 2)),
        (DEVIATION, lambda x: x**-0.5 + 0.03),
        (DEVIATION, lambda x: 1 / x + (32 * x) ** -0.5),
        (LOSS, lambda x: 2 / x**0.5 - 3),
        (ACCURACY, lambda x: 1 - 2 / x),
    ],
)
@pytest.mark.parametrize("at", [48, 256])
def test_a_prediction_covers_a_bend_within_the_metrics_range(metric, curve, at):
    found = predict(["d"], cells(curve, 1e-4, xs=XS[:4]), metric, [at])
    assert metric.range[0] < found.ci[0] < curve(at) < found.ci[1] < metric.range[1]
    assert found.value == pytest.approx(curve(at), rel=0.1)


@pytest.mark.parametrize(
    ("data", "at", "reason"),
    [
        (cells(power), 1024, "over 4 times beyond"),
        (cells(power), 1, "over 4 times beyond"),
        (cells(power, xs=(8, 9, 10, 12)), 24, "over 1.5 times beyond"),
        (cells(power, xs=XS[:3]), 64, "4 values"),
        (cells(power, seeds=1), 256, "one seed"),
        (cells(lambda x: min(1, x / 100)), 256, "end of the metric's range"),
    ],
)
def test_a_prediction_that_cannot_cover_is_withheld(data, at, reason):
    with pytest.raises(NoFit, match=reason):
        predict(["d"], data, ACCURACY if "range" in reason else LOSS, [at])


@pytest.mark.parametrize(
    ("data", "trend"),
    [
        (cells(power, 0.001), "settled"),
        (cells(lambda x: max(1 / 16, 2 / x) / x, 0.001, xs=(*XS, 256)), "settled"),
        (cells(lambda x: 1 / (x + 2), 0.001), "bending"),
        (cells(power, 0.1), "unknown"),
        (cells(power, xs=XS[:2]), "unknown"),
    ],
)
def test_an_exponent_says_its_range_its_last_slope_and_whether_that_has_settled(data, trend):
    exponent = fit_power_law(["d"], data)[0].exponents["d"]
    (low,), *_, (high,) = data
    last = [*local_slopes(["d"], data, DEVIATION)][-1]
    assert (exponent.trend, exponent.range) == (trend, (low, high))
    assert exponent.last_slope.ci == pytest.approx(last.ci)


def test_an_accuracy_is_judged_on_its_error_and_never_settles_while_it_rises():
    data = cells(lambda x: 1 - 0.3 / x, 1e-5)
    fit, notes = fitting.fit_power_law(["d"], data, ACCURACY)
    assert (fit.lack_of_fit.largest_residual > 0.5, "of its error" in notes[0]) == (True, True)
    assert fit_power_law(["d"], data)[1] == []
    rising = fitting.fit_power_law(["d"], cells(lambda x: 0.2 * x**0.1, 1e-4), ACCURACY)[0]
    assert rising.exponents["d"].trend == "unknown"


@pytest.mark.parametrize("seeds", [1, 3])
def test_a_curve_that_turns_gets_no_exponent(seeds):
    fit, notes = fit_power_law(["d"], cells(lambda x: x / 32 + 32 / x, 0.005, seeds))
    assert (fit, "turns, and is lowest in size at d = 32" in notes[0]) == (None, True)
    assert fit_power_law(["d"], cells(lambda x: 1, 0.005, seeds))[0]


def test_a_negative_loss_gets_no_exponent_and_no_slopes():
    falling = cells(lambda x: 1 / x - 2)
    fit, notes = fitting.fit_power_law(["d"], falling, LOSS)
    assert (fit, "are negative" in notes[0], [*local_slopes(["d"], falling, LOSS)]) == (
        None,
        True,
        [],
    )


def test_lines_that_bend_in_opposite_ways_have_not_settled():
    bent = {
        (d, n): {s: d ** (n * np.log(d) / 10 - 1.5 * np.log(d) / 10 - 1) for s in (0, 1)}
        for d in XS
        for n in (1, 2)
    }
    assert fit_power_law(["d", "N"], bent)[0].exponents["d"].trend == "unknown"


def test_a_prediction_does_not_turn_back_where_the_curve_levels_off():
    losses = dict(zip(XS, (-0.52, -0.91, -1.08, -1.135), strict=False))
    found = predict(["d"], cells(losses.get, xs=XS[:4]), LOSS, [256])
    assert found.ci[0] < found.value == pytest.approx(-1.135)
