"""Scaling queries and relations, on planted results and on trained ones."""

import math
from statistics import fmean
from xml.etree import ElementTree

import pytest
from scipy import stats

from cltheory_core.theory.infonce import gaussian_norm_cv
from cltheory_service.scaling.rows import with_interval
from tests.doubles import plant, spec, submit

DS, RATES = [2, 4, 8, 16, 32], [0.001, 0.01, 0.1]
LABELLED = {"dataset": "gaussian_mixture"}


def test_a_range_limits_the_fit_and_keeps_the_other_points_and_slopes(service, series):
    plant(service, spec({"d": DS}), lambda p, step: {"norm_cv": 1 / max(p["d"], 8)})
    (found,) = series("metric=norm_cv&by=d&range=d:8..&predict=d:24")
    assert found["fit"]["exponents"]["d"]["value"] == pytest.approx(-1)
    assert [point["in_fit"] for point in found["points"]] == [False, False, True, True, True]
    assert [slope["value"] for slope in found["local_slopes"]] == pytest.approx([0, 0, -1, -1])
    exact = math.log(gaussian_norm_cv(4) / gaussian_norm_cv(2), 2)
    assert found["local_slopes"][0]["theory"] == pytest.approx(exact)
    (prediction,) = found["predictions"]
    assert (prediction["mean"], prediction["theory"]) == pytest.approx(
        (1 / 24, gaussian_norm_cv(24))
    )
    (far,) = series("metric=norm_cv&by=d&predict=d:1000")[0]["predictions"]
    assert (far["mean"], far["ci"], "4 times beyond" in far["withheld"]) == (None, None, True)
    assert "lack of fit" in series("metric=norm_cv&by=d")[0]["notes"][0]


def test_a_prediction_uses_the_floor_or_both_axes_as_asked(service, series):
    def measure(p, step):
        return {"alignment": 0.6 - 1 / p["d"] ** 2, "loss_sd": p["d"] / p["N"]}

    plant(service, spec({"d": DS, "N": [4, 8, 16, 32]}), measure)
    (levelling,) = series("metric=alignment&by=d&N=8&floor=true&predict=100")
    assert levelling["floor_fit"]["floor"]["value"] == pytest.approx(0.6)
    assert levelling["predictions"][0]["mean"] == pytest.approx(0.5999)
    (both,) = series("metric=loss_sd&by=d,N&predict=N:100,d:3&predict=d:4,N:12")
    assert [p["mean"] for p in both["predictions"]] == pytest.approx([0.03, 1 / 3])


def test_any_numeric_parameter_is_an_axis_under_any_spelling(service, api, series):
    grid = {
        "encoder": ["linear", "mlp"],
        "mlp.width": [4, 16],
        "augmentation_strength": [0, 0.1, 1],
    }

    def measure(p, step):
        return {"alignment": (p["augmentation_strength"] ** 2 or 1) / p.get("mlp.width", 1)}

    plant(service, spec(grid), measure)
    answer = api.get("/v1/scaling?metric=alignment&by=encoder.width&augmentation_strength=1").json()
    assert answer["series"][0]["fit"]["exponents"]["encoder.width"]["value"] == pytest.approx(-1)
    assert answer["notes"] == ["3 of the trials have no numeric encoder.width"]
    (found,) = series("metric=alignment&by=augmentation_strength&encoder=linear")
    assert found["fit"]["exponents"]["augmentation_strength"]["value"] == pytest.approx(2)
    assert [point["in_fit"] for point in found["points"]] == [False, True, True]


def tuned(p, step):
    """The best rate falls with d on validation data, and the held-out data would choose another."""
    best = {4: 0.1, 8: 0.01}[p["d"]]
    return {
        "knn_accuracy:validation": 0.5 + 0.1 * (p["learning_rate"] == best),
        "knn_accuracy": {0.001: 0.9, 0.01: 0.6, 0.1: 0.5}[p["learning_rate"]],
    }


def test_best_over_chooses_on_validation_data_and_reports_the_held_out_value(service, api, series):
    plant(
        service, spec(LABELLED | {"d": [4, 8], "learning_rate": RATES}, analysers=["probe"]), tuned
    )
    answer = api.get("/v1/scaling?metric=knn_accuracy&by=d&best_over=learning_rate").json()
    (found,) = answer["series"]
    assert [(p["d"], p["learning_rate"], p["seeds"]) for p in found["points"]] == [
        (4, 0.1, 3),
        (8, 0.01, 3),
    ]
    assert [point["mean"] for point in found["points"]] == pytest.approx([0.5, 0.6])
    assert answer["best_over"]["criterion"] == "knn_accuracy:validation"
    assert "learning_rate" not in found["fixed"]
    assert any("highest tried" in note for note in found["notes"])
    (worst,) = series("metric=knn_accuracy&by=d&best_over=learning_rate&goal=minimize")
    assert [point["learning_rate"] for point in worst["points"]] == [0.001, 0.001]


def test_a_best_value_comes_with_those_that_tie_with_it(service, api, series):
    def measure(p, step):
        close = 0.7 + (0.02, 0, -0.03)[p["seed"]]
        score = {0.001: 0.5, 0.01: 0.7, 0.1: close}[p["learning_rate"]]
        return {"knn_accuracy:validation": score, "knn_accuracy": score}

    sweep = plant(service, spec(LABELLED | {"learning_rate": RATES}, analysers=["probe"]), measure)
    (point,) = series("metric=knn_accuracy&by=d&best_over=learning_rate")[0]["points"]
    assert (point["learning_rate"], point["ties"]) == (0.01, [0.1])
    ranked = api.get(f"/v1/sweeps/{sweep}/best?metric=knn_accuracy").json()["configurations"]
    assert [one["ties_with_best"] for one in ranked] == [False, True, False]


@pytest.mark.parametrize(
    ("parameter", "metric"),
    [("temperature", "population_loss"), ("augmentation_strength", "alignment")],
)
def test_a_criterion_whose_scale_moves_with_the_parameter_is_refused(
    service, api, parameter, metric
):
    values = {metric: 0.5, f"{metric}:validation": 0.5}
    sweep = plant(service, spec({parameter: [0.1, 0.5]}), lambda p, step: values)
    for path in (f"scaling?by=d&best_over={parameter}&", f"sweeps/{sweep}/best?"):
        problem = api.get(f"/v1/{path}metric={metric}").json()
        assert (problem["status"], f"across {parameter}" in problem["detail"]) == (422, True)


def test_on_stored_data_best_over_reports_the_half_that_did_not_choose(service, series):
    def measure(p, step):
        return tuned(p, step) | {"knn_accuracy:test": 0.3 if step else 0.1}

    document = {"parameters": {"dataset": "digits", "d": 4, "steps": 4, "learning_rate": RATES}}
    plant(service, document | {"analysers": ["probe"]}, measure)
    (point,) = series("metric=knn_accuracy&by=d&best_over=learning_rate")[0]["points"]
    assert (point["learning_rate"], point["mean"], point["control"]) == pytest.approx(
        (0.1, 0.3, 0.1)
    )


def test_an_objective_with_nothing_to_choose_is_reported_on_the_same_half(service, series):
    values = {"knn_accuracy": 0.9, "knn_accuracy:validation": 0.8, "knn_accuracy:test": 0.3}
    parameters = {"dataset": "digits", "objective": ["infonce", "vicreg"], "temperature": [0.2, 1]}
    plant(service, {"parameters": parameters, "analysers": ["probe"]}, lambda p, step: values)
    alone = {"parameters": {"dataset": "digits", "objective": "byol"}, "analysers": ["probe"]}
    plant(service, alone, lambda p, step: {"knn_accuracy": 0.9})
    found = series("metric=knn_accuracy&by=d&best_over=temperature")
    means = {one["fixed"]["objective"]: one["points"][0]["mean"] for one in found}
    assert means == pytest.approx({"infonce": 0.3, "vicreg": 0.3, "byol": 0.9})
    warned = [one for one in found if any("do not compare" in note for note in one["notes"])]
    assert [one["fixed"]["objective"] for one in warned] == ["byol"]


def test_losses_at_different_temperatures_are_never_subtracted(service, series):
    tie = [{"when": {"N": 64}, "set": {"temperature": 0.1}}]
    plant(service, spec({"N": [4, 64]}, overrides=tie), lambda p, step: {"population_loss": 1})
    (found,) = series("metric=excess_loss&by=N")
    assert (found["points"], "differ in temperature" in "".join(found["notes"])) == ([], True)


def test_a_value_that_diverges_for_some_seeds_is_not_the_best(service, series):
    def measure(p, step):
        return None if (p["learning_rate"], p["seed"]) == (0.1, 0) else tuned(p, step)

    plant(service, spec(LABELLED | {"learning_rate": RATES}, analysers=["probe"]), measure)
    (found,) = series("metric=knn_accuracy&by=d&best_over=learning_rate")
    assert (found["points"][0]["learning_rate"], found["points"][0]["seeds"]) == (0.001, 3)


def test_a_sweep_over_rates_measures_validation_data_unasked(ran, rows, series):
    ran({"encoder": "mlp", "mlp.width": 16, "steps": 40, "learning_rate": [1e-6, 0.02]})
    (found,) = series("metric=loss_sd&by=d&best_over=learning_rate")
    chosen = rows("learning_rate=0.02")
    assert found["points"][0]["mean"] == fmean(row["loss_sd"] for row in chosen)
    assert all(row["population_loss"] != row["population_loss:validation"] for row in chosen)


def test_best_over_without_validation_data_says_how_to_get_it(api, ran):
    ran({"d": [4, 8]})
    problem = api.get("/v1/scaling?metric=anderson_mean&by=N&best_over=d").json()
    assert "{gaussianity: {validation: true}}" in problem["detail"]


def test_excess_loss_is_each_seeds_own_over_the_largest_n_whatever_the_filter(service, series):
    def measure(p, step):
        return {"population_loss": -p["seed"] + p["d"] * p["N"] ** -0.5}

    plant(service, spec({"N": [4, 16, 64], "d": [2, 4]}), measure)
    (found,) = series("metric=excess_loss&by=N&d=2")
    assert [(p["N"], p["mean"]) for p in found["points"]] == [(4, 0.75), (16, 0.25)]
    assert (found["fixed"]["reference_N"], found["points"][0]["ci"]) == (64, [0.75, 0.75])
    exponent = found["fit"]["exponents"]["N"]["value"]
    assert found["theory"]["exponents_on_grid"]["N"] == pytest.approx(exponent)
    (in_d,) = series("metric=excess_loss&by=d&N=16")
    assert [point["mean"] for point in in_d["points"]] == [0.25, 0.5]


@pytest.mark.parametrize("name", ["N", "batch_size"])
def test_no_filter_on_n_changes_the_reference_of_an_excess_loss(service, api, series, name):
    def measure(p, step):
        return {"population_loss": p["d"] * p["N"] ** -0.5, "alignment": 0.5}

    sweep = plant(service, spec({"N": [1024, 4, 16, 64], "d": [2, 4]}), measure)
    expected, kept = pytest.approx([15 / 16, 7 / 16]), f"d=2&{name}=4&{name}=16"
    (found,) = series(f"metric=excess_loss&by=N&{kept}")
    assert [point["mean"] for point in found["points"]] == expected
    (found,) = api.get(f"/v1/relation?metric=excess_loss&against=alignment&{kept}").json()["series"]
    assert [point["y"] for point in found["points"]] == expected
    claim = {"name": "small", "metric": "excess_loss", "by": "N", "where": {name: [4, 16]}}
    for form in (
        {"value": {"at_most": 1}, "where": {name: [4, 16], "d": 2}},
        {"difference": {"at_most": 1}, "between": "d", "baseline": 2},
    ):
        answer = api.post(f"/v1/sweeps/{sweep}/claims", json={"claims": [claim | form]})
        (verdict,) = answer.json()["items"]
        assert [check["value"] for check in verdict["checks"]] == expected


def test_training_with_a_small_batch_has_an_excess_loss(ran, series):
    grid = {"N": [4, 16, 256], "encoder": "mlp", "mlp.width": 16, "steps": 100}
    ran(grid | {"learning_rate": 0.01}, analysers=[{"alignment": {"samples": 2048}}])
    small, middling = series("metric=excess_loss&by=N")[0]["points"]
    assert small["mean"] > middling["mean"] > middling["ci"][0] > 0


def test_a_normality_figure_is_drawn_beside_its_null(ran, rows, series):
    ran()
    point = series("metric=unit_anderson_mean&by=d")[0]["points"][0]
    assert point["theory"] == pytest.approx(rows()[0]["null_unit_anderson_mean"])


def related(p, step):
    x = p["d"] + p["N"] / 100
    return {"anderson_mean": x if step else 1, "knn_accuracy": 1 / x}


def test_a_relation_correlates_configurations_means_and_counts_a_repeat_once(service, api):
    grid = LABELLED | {"d": DS[:3], "N": [8, 16]}
    for _ in range(2):
        plant(service, spec(grid, analysers=["probe", "gaussianity"]), related, noise=0.001)
    query = "/v1/relation?metric=knn_accuracy&against=anderson_mean"
    (found,) = api.get(query).json()["series"]
    assert (found["varying"], [p["seeds"] for p in found["points"]]) == (["d", "N"], [3] * 6)
    x, y = ([point[side] for point in found["points"]] for side in "xy")
    pearson = found["correlation"]["pearson"]
    assert pearson["ci"][0] < pearson["value"] == pytest.approx(stats.pearsonr(x, y).statistic)
    assert found["correlation"]["spearman"] == pytest.approx(-1)
    assert found["correlation"]["p_value"] == pytest.approx(2 / math.factorial(6))
    held = api.get(f"{query}&within=d").json()["series"]
    assert [(s["fixed"]["d"], s["correlation"]) for s in held] == [(d, None) for d in DS[:3]]
    assert ElementTree.fromstring(api.get(f"{query}&format=svg").content).tag.endswith("svg")


def test_a_relation_never_pools_data_sets(service, api):
    grid = {"dataset": ["gaussian", "laplace"], "d": DS[:3]}
    plant(service, spec(grid), lambda p, step: {"norm_cv": 1 / p["d"], "alignment": p["d"]})
    found = api.get("/v1/relation?metric=alignment&against=norm_cv").json()["series"]
    assert [one["fixed"]["dataset"] for one in found] == ["gaussian", "laplace"]


@pytest.mark.parametrize(
    ("query", "advice"),
    [
        ("by=encoder", "not a number"),
        ("by=alignment", "/v1/relation"),
        ("by=d,d", "once each"),
        ("by=d&range=N:1..2", "an axis in `by`"),
        ("by=d&range=d:9..2", "d:16..128"),
        ("by=d&range=16", "d:16..128"),
        ("by=d&range=1..2&range=3..4", "one range"),
        ("by=d&predict=0", "positive"),
        ("by=d&predict=nan", "positive"),
        ("by=d,N&predict=d:4", "d:256,N:256"),
        ("by=d,N&floor=true", "single axis"),
        ("by=d&view=heatmap", "two axes"),
        ("by=d&best_over=d", "also in `by`"),
        ("by=d&best_over=learningrate", "did you mean learning_rate?"),
        ("by=d&best_over=steps&best_by=train.loss", "not measured on validation"),
        ("by=d&goal=maximize", "give best_over too"),
    ],
)
def test_a_bad_question_gets_advice(api, query, advice):
    problem = api.get(f"/v1/scaling?metric=norm_cv&{query}").json()
    assert (problem["status"], advice in problem["detail"]) == (422, True)


@pytest.mark.parametrize(
    "query",
    [
        "by=d&floor=true&predict=64&range=4..",
        "by=d,augmentation_strength&predict=d:64,augmentation_strength:1",
        "by=d,augmentation_strength&view=heatmap",
    ],
)
def test_every_kind_of_answer_is_drawn_and_a_title_stays_text(service, api, query):
    grid = {"d": DS, "augmentation_strength": [0, 0.5, 1]}
    plant(service, spec(grid), lambda p, step: {"norm_cv": 0.1 + 1 / p["d"]}, noise=0.01)
    title = r"$5 or $\nonsense{6 <b>"
    drawn = api.get(f"/v1/scaling?metric=norm_cv&format=svg&{query}&title={title}")
    assert ElementTree.fromstring(drawn.content).tag.endswith("svg")
    assert r"$5 or $\nonsense{6 &lt;b&gt;" in drawn.text


def test_a_series_says_that_trials_were_cancelled(service, api, series):
    api.post(f"/v1/sweeps/{submit(service, spec()).id}/cancel")
    assert (
        "3 of its trials were cancelled, and are left out"
        in series("metric=norm_cv&by=d")[0]["notes"]
    )


def test_an_interval_that_just_excludes_zero_keeps_its_sign_when_rounded():
    assert with_interval(-0.023, (-0.046, -0.0003), "+z.3f") == "-0.023 [-0.046, -0.000]"
    assert with_interval(-1e-17, (-1e-17, 0), "+z.3f") == "+0.000 [+0.000, +0.000]"
