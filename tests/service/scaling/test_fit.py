import numpy as np
import pytest
from scipy import stats

from cltheory_core.configuration.analysers import metric_named
from cltheory_core.metrics import Metric
from cltheory_service.scaling import fit as fitting
from cltheory_service.scaling.seeds import mean_interval

DS = (8, 16, 32, 64)
DEVIATION = Metric("deviation", "", tends_to_zero=True)


def fit_power_law(axes, cells):
    return fitting.fit_power_law(axes, cells, DEVIATION)


def noisy(random, seeds=3, missing=0.0):
    """3 d^-1/2, with noise that each seed shares across its cells: a level and a slope."""
    levels, slopes = random.normal(0, 0.05, seeds), random.normal(0, 0.02, seeds)
    return {
        (d,): {
            s: 3 * d**-0.5 * (1 + levels[s] + slopes[s] * np.log(d / 22) + random.normal(0, 0.03))
            for s in range(seeds)
            if s < 2 or random.random() >= missing
        }
        for d in DS
    }


def coverage(**options):
    random = np.random.default_rng(0)
    laws = (fitting.PowerLaw(["d"], noisy(random, **options), DEVIATION) for _ in range(2000))
    return np.mean(
        [low <= -0.5 <= high for low, high in (f.exponent("d").interval() for f in laws)]
    )


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_the_interval_covers_a_planted_exponent_95_percent_of_the_time(seeds):
    assert coverage(seeds=seeds) == pytest.approx(0.95, abs=0.015)


def test_the_interval_errs_on_the_wide_side_where_cells_lack_seeds():
    assert coverage(seeds=5, missing=0.3) >= 0.95


def test_an_exact_law_in_two_axes_is_recovered_with_its_sign():
    cells = {(d, n): dict.fromkeys((0, 1), -2 * d**0.3 / n) for d in DS for n in (10, 100)}
    fit, notes = fit_power_law(["d", "N"], cells)
    assert [e.value for e in fit.exponents.values()] == pytest.approx([0.3, -1])
    assert (fit.prefactor, fit.r2, notes) == (
        pytest.approx(-2),
        pytest.approx(1),
        [fitting.OF_SIZE],
    )


def test_the_fit_and_its_jackknife_match_a_literal_version():
    cells = noisy(np.random.default_rng(1), seeds=4)

    def line(seeds):
        means = [np.mean([cell[s] for s in seeds]) for cell in cells.values()]
        return stats.linregress(np.log(DS), np.log(means))

    whole, without = line(range(4)), [line({*range(4)} - {s}).slope for s in range(4)]
    error = np.sqrt(3 / 4 * sum((slope - np.mean(without)) ** 2 for slope in without))
    fit, _ = fit_power_law(["d"], cells)
    assert fit.r2 == pytest.approx(whole.rvalue**2)
    assert fit.exponents["d"].ci == pytest.approx(stats.t.interval(0.95, 3, whole.slope, error))


def test_a_points_interval_is_students():
    assert mean_interval([1, 2, 4], DEVIATION) == pytest.approx(
        stats.ttest_1samp([1, 2, 4], 0).confidence_interval()
    )
    assert mean_interval([1], DEVIATION) is None


@pytest.mark.parametrize("name", ["mardia_pass", "collapsed", "train.converged"])
@pytest.mark.parametrize("values", [[0.0] * 3, [1.0] * 3, [1.0, 0.0, 1.0, 1.0]])
def test_seeds_at_the_ends_of_a_pass_rate_leave_it_uncertain(name, values):
    exact = stats.binomtest(int(sum(values)), len(values)).proportion_ci()
    assert mean_interval(values, metric_named(name)[0]) == pytest.approx(exact)


def test_a_continuous_score_at_its_bound_is_no_pass_rate():
    assert mean_interval([1.0] * 3, metric_named("ood_auroc")[0]) == (1, 1)


@pytest.mark.parametrize(
    ("axes", "points", "reason"),
    [
        (["d"], {}, "there are 0"),
        (["d"], {(8,): 1}, "needs 2 points"),
        (["d"], {(8,): 1, (16,): -1, (32,): 1}, "change sign"),
        (["d"], {(8,): 1, (16,): 0}, "are zero"),
        (["d", "N"], {(d, 4 * d): d for d in DS}, "collinear"),
        (["d", "N"], {(d, 64): d for d in DS}, "N has only one value"),
    ],
)
def test_where_no_fit_is_possible_a_note_says_why(axes, points, reason):
    fit, notes = fit_power_law(axes, {at: {0: y, 1: y} for at, y in points.items()})
    assert fit is None
    assert reason in notes[0]


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ({0: 1}, {0: 2}, "one seed gives none"),
        ({0: 1, 1: 1.1}, {0: 2}, "a point has only one seed"),
        ({0: 1, 1: 1.1}, {0: 5, 1: -1}, "changes a mean's sign"),
    ],
)
def test_where_the_seeds_give_no_interval_there_is_none(first, second, reason):
    fit, notes = fit_power_law(["d"], {(8,): first, (16,): second})
    assert (fit.exponents["d"].ci, fit.r2) == (None, None)
    assert reason in notes[0]
