"""Comparisons and optima, on tables whose truth is known and on stored sweeps."""

import math
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks import questions
from cltheory import InvalidInput, compare, fit
from cltheory_core.metrics import HeldOut, Metric
from cltheory_service.results.noisy import Measured
from cltheory_service.scaling.pairing import difference
from tests.doubles import QUICK, plant, spec

SIZES = [16, 32, 64, 128, 256]


def runs(error, methods=("ours", "theirs"), seeds=4, noise=0.01):
    """A seed's runs share most of their noise."""
    random = np.random.default_rng(0)
    rows = [
        (method, n, seed, error(method, n) + noise * (10 * seed + random.normal()))
        for method in methods
        for n in SIZES
        for seed in range(seeds)
    ]
    return pd.DataFrame(rows, columns=["method", "N", "seed", "error"])


def test_each_difference_has_the_interval_of_a_paired_t_test():
    frame = runs(lambda method, n: 1 + 0.1 * (method == "ours"))
    (series,) = compare(frame, "error", "method", "theirs").series
    table = frame.pivot(index="seed", columns=["N", "method"], values="error")
    for n, point in zip(SIZES, series.points, strict=True):
        paired = stats.ttest_rel(table[n, "ours"], table[n, "theirs"]).confidence_interval()
        assert (point.at("N"), point.seeds, point.ci) == (n, 4, pytest.approx(tuple(paired)))
    assert (series.crossings, series.differs) == ([], {})
    assert series.change.ci[0] < 0 < series.change.ci[1]


def test_two_power_laws_differ_in_their_exponents_and_cross_where_they_should():
    frame = runs(lambda m, n: (n / 50) ** (-0.5 if m == "ours" else -0.2), noise=1e-5)
    (series,) = compare(frame, "error", "method", "theirs").series
    assert series.exponent_difference.value == pytest.approx(-0.3, abs=1e-3)
    (crossing,) = series.crossings
    assert (crossing.value, crossing.rising) == (pytest.approx(50, rel=0.01), False)
    assert 45 < crossing.ci[0] < 50 < crossing.ci[1] < 55


def test_held_out_noise_that_both_sides_share_cancels():
    def cell(value, shifts):
        return {s: Measured(value, HeldOut(100, shifts), False, value) for s in range(3)}

    shifts = tuple(0.01 * (block % 2) for block in range(10))
    alike, other = (
        difference(cell(2, shifts), cell(1, s), Metric("m", "")) for s in (shifts, shifts[::-1])
    )
    assert (alike.shared, other.shared) == pytest.approx((0, 2 * 3 * 0.005))


def test_pass_rates_that_agree_on_three_seeds_are_not_known_to_be_equal():
    passes, rate = dict.fromkeys(range(3), 1.0), Metric("m", "", range=(0, 1), is_pass_rate=True)
    assert difference(passes, passes, rate).interval() == pytest.approx((-0.708, 0.708), abs=1e-3)


def valley(best, temperatures=(0.025, 0.05, 0.1, 0.2, 0.4, 0.8)):
    rows = [
        (n, t, seed, 1 + math.log(t / best(n)) ** 2 + 1e-4 * math.sin(seed + n * t))
        for n in SIZES
        for t in temperatures
        for seed in range(3)
    ]
    frame = pd.DataFrame(rows, columns=["N", "t", "seed", "error"])
    return fit(frame, "error", "N", best_over="t", goal="minimize").series[0].optimum


def test_the_optimum_is_found_between_the_grids_points_and_has_its_exponent():
    law = valley(lambda n: 0.5 * n**-0.3)
    for n, point in zip(SIZES, law.points, strict=True):
        assert point.value == pytest.approx(0.5 * n**-0.3, rel=1e-3)
        assert point.ci[0] < 0.5 * n**-0.3 < point.ci[1] < 1.05 * point.ci[0]
    assert (law.exponents["N"].value, law.prefactor) == pytest.approx((-0.3, 0.5), abs=1e-3)


def test_an_optimum_beyond_the_grid_is_withheld():
    law = valley(lambda n: n / 100)
    assert [point.value is None for point in law.points] == [False, False, True, True, True]
    assert "run higher values" in law.points[-1].withheld


def test_intervals_cover_on_simulated_tables():
    random, kinds = np.random.default_rng(0), (questions.comparisons, questions.optima)
    seen = Counter(one for _ in range(20) for kind in kinds for one in kind(random, 3))
    for name in {name for name, _ in seen}:
        hits, total = seen[name, True], seen[name, True] + seen[name, False]
        assert stats.binom.cdf(hits, total, 0.95) > 0.005, name


def test_rows_that_share_a_cell_and_a_seed_are_refused_by_what_they_differ_in():
    frame = runs(lambda method, n: 1 / n, noise=0)
    with pytest.raises(InvalidInput, match="2 rows have N=16 and seed=0, and differ in method"):
        fit(frame, "error", "N")
    with pytest.raises(InvalidInput, match="name the column of seeds"):
        fit(frame.rename(columns={"seed": "run"}), "error", "N", series="method")
    found = fit(frame.rename(columns={"seed": "run"}), "error", "N", series="method", seed="run")
    assert [one.fit.exponents["N"].value for one in found.series] == pytest.approx([-1, -1])


def test_a_setting_that_the_question_leaves_out_is_named():
    frame = runs(lambda method, n: 1 / n)
    frame = frame.assign(epochs=100 + 900 * (frame.method == "ours"), lr=0.1 ** (frame.seed > 0))
    notes = " ".join(compare(frame, "error", "method", "theirs").series[0].notes)
    assert "epochs also differs across method," in notes
    assert "runs that are averaged differ in lr" in notes


def test_runs_that_share_no_seed_still_have_an_optimum():
    rows = [
        (16, t, math.log(t / 0.25) ** 2 + 1 + k / 100)
        for t in (0.05, 0.1, 0.2, 0.4, 0.8)
        for k in range(3)
    ]
    frame = pd.DataFrame(rows, columns=["N", "t", "error"]).assign(seed=range(15))
    (point,) = fit(frame, "error", "N", best_over="t", goal="minimize").series[0].optimum.points
    assert point.ci[0] < 0.25 < point.ci[1] < 0.3


def test_a_tables_columns_mean_only_themselves():
    frame = runs(lambda method, n: 100 / n, ["ours"], noise=0)
    frame = frame.rename(columns={"N": "batch_size", "error": "val/top-1 err"})
    frame["knn_accuracy"] = 100 - frame["val/top-1 err"]
    for metric in ("val/top-1 err", "`val/top-1 err` / 100", "100 - knn_accuracy"):
        (found,) = fit(frame, metric, "batch_size", range={"batch_size": (32, None)}).series
        assert found.fit.exponents["batch_size"].value == pytest.approx(-1)
        assert (found.theory, found.points[0].control) == (None, None)


def test_a_table_needs_neither_torch_nor_ray():
    code = """if True:
        import sys, pandas, cltheory
        runs = pandas.DataFrame({"N": [1, 2, 1, 2], "m": [*"aabb"], "error": [4, 2, 3, 2]})
        cltheory.fit(runs, "1 / error", by="N", series="m", floor=True, predict=[4])
        cltheory.compare(runs, "error", between="m", baseline="a")
        assert not {"torch", "ray", "sqlalchemy"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture
def compared(api):
    return lambda query: api.get(f"/v1/compare?{query}").raise_for_status().json()


def by_objective(p, step):
    return {"norm_cv": (1 + (p["objective"] == "ntxent") + p["d"]) / p["N"], "train.loss": 1.0}


def test_each_series_meets_the_baseline_that_is_like_it(service, compared):
    grid = {"objective": ["infonce", "ntxent"], "N": [8, 16], "d": [4, 8]}
    plant(service, spec(grid), by_objective)
    answer = compared("metric=norm_cv&between=objective&baseline=InfoNCE")
    assert [(s["fixed"]["d"], s["baseline"]["fixed"]["d"]) for s in answer["series"]] == [
        (4, 4),
        (8, 8),
    ]
    for series in answer["series"]:
        assert [p["difference"] for p in series["points"]] == pytest.approx([1 / 8, 1 / 16])
    loss = compared("metric=train.loss&between=objective&baseline=infonce")["series"][0]
    assert "on different scales across objective" in loss["notes"][0]


def test_across_sweeps_it_names_whatever_else_differs(service, api, compared):
    first = plant(service, spec({"N": [8, 16]}), by_objective)
    other = {"objective": "ntxent", "N": [8, 16, 32], "lr": 0.01}
    plant(service, spec(other, seeds=[1, 2, 3], analysers=QUICK[:1]), by_objective)
    (series,) = compared("metric=norm_cv&between=objective&baseline=infonce")["series"]
    assert series["differs"] == {"learning_rate": [0.01, 0.001]}
    for words in ("learning_rate (0.01 against 0.001)", "only one side has", "different seeds"):
        assert any(words in note for note in series["notes"])
    (series,) = compared(f"metric=norm_cv&between=sweep&baseline={first}")["series"]
    assert series["differs"].keys() == {"objective", "learning_rate"}
    refused = api.get("/v1/compare?metric=norm_cv&between=objective&baseline=byol")
    assert (refused.status_code, "use one of infonce, ntxent" in refused.text) == (422, True)
