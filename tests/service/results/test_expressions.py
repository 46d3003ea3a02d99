"""Expressions of metrics and parameters: their grammar, and what they carry."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cltheory_core import InvalidInput
from cltheory_core.metrics import HeldOut
from cltheory_service.records import Trial
from cltheory_service.results.expression import parse_expression
from cltheory_service.results.noisy import Measured
from cltheory_service.results.outcome import Outcome
from cltheory_service.results.quantity import quantity
from cltheory_service.scaling.seeds import mean_interval
from tests.doubles import plan, plant, spec

LABELLED = {"dataset": "gaussian_mixture"}
TEXTS = st.recursive(
    st.sampled_from(["x", "y", "2", "0.5", "3e-1"]),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from([*"+-*/", "**"]), inner)
        | st.builds("{}({})".format, st.sampled_from(["", "-", "log", "sqrt", "abs", "exp"]), inner)
        | st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), inner, inner)
    ),
    max_leaves=6,
)


@given(TEXTS, st.floats(0.1, 1), st.floats(-2, 2))
def test_it_agrees_with_python_and_stays_within_its_range(text, x, y):
    expression = parse_expression(text, "metric")
    found = float(expression({"x": x, "y": y}))
    if not math.isnan(found):
        assert found == pytest.approx(eval(text, vars(math) | {"x": x, "y": y}))
        low, high = expression.range({"x": (0, 1), "y": (-math.inf, math.inf)})
        assert low <= found <= high


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("1 knn_accuracy", "lacks an operator.*%2B"),
        ("(1 - knn_accuracy", "lacks '\\)' at its end"),
        ("1 -", "lacks a number or a name"),
        ("1 - knn_acuracy", "did you mean knn_accuracy"),
        ("lg(N) - train.loss", "did you mean log"),
        ("log(N)", "reads no metric"),
        ("objective * train.loss", "objective is not a number"),
        ("__import__('os').getpid()", "is no function"),
        ("(" * 30 + "norm_cv" + ")" * 30, "nested"),
        ("norm_cv" + "+1" * 10_000, "at most 300"),
    ],
)
def test_a_fault_is_named(text, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        quantity(text)


@pytest.mark.parametrize(
    ("text", "span", "goal", "is_share"),
    [
        ("1 - knn_accuracy", (0, 1), "minimize", True),
        ("100 * knn_accuracy", (0, 100), "maximize", True),
        ("-log(1 - knn_accuracy)", (0, math.inf), "maximize", False),
        ("(knn_accuracy - 0.5)^2", (0, 0.25), None, False),
        ("knn_accuracy - control.knn_accuracy", (-1, 1), None, False),
    ],
)
def test_it_inherits_a_range_and_a_goal(text, span, goal, is_share):
    found = quantity(text).definition
    assert (found.range, found.goal, found.is_share) == (span, goal, is_share)


def outcome(accuracy, shifts):
    value = Measured(accuracy, HeldOut(500, shifts), True, "whose")
    return Outcome(Trial.model_construct(parameters={"N": 4}), None, {"knn_accuracy": value}, {})


def test_its_held_out_noise_is_the_jackknife_of_the_expression_itself():
    shifts = [0.001 * k for k in (3, -1, 0, 2, -4, 1, -2, 0, 2, -1)]
    found = quantity("N * log(1 - knn_accuracy)").of(outcome(0.8, shifts))
    left_out = [4 * math.log(0.2 - shift) for shift in shifts]
    assert math.hypot(*found.noise.values()) == pytest.approx(
        3 * stats.tstd(left_out, ddof=0), 0.01
    )


@pytest.mark.parametrize("accuracy", [0.9, 1.0])
def test_an_error_in_percent_has_the_interval_of_its_accuracy(accuracy):
    trials, error = [outcome(accuracy, [0] * 10)] * 3, quantity("100 * (1 - knn_accuracy)")
    low, high = mean_interval(
        [t.values["knn_accuracy"] for t in trials], error.metrics[0].definition
    )
    found = mean_interval([error.of(trial) for trial in trials], error.definition)
    assert found == pytest.approx((100 * (1 - high), 100 * (1 - low)), abs=1e-9)
    assert found[1] - found[0] > 0.5


def test_every_query_takes_one(service, api, series):
    def measure(p, step):
        error = (
            (p["d"] ** -0.5 if step else 0.9) * (1 + abs(math.log10(p["learning_rate"]) + 2)) / 4
        )
        return {"knn_accuracy": 1 - error, "knn_accuracy:validation": 1 - error, "norm_cv": error}

    grid = LABELLED | {"d": [4, 16, 64], "learning_rate": [0.001, 0.01, 0.1]}
    sweep = plant(service, spec(grid, analysers=["probe", "gaussianity"]), measure)
    (found,) = series("metric=1 - knn_accuracy&by=d&best_over=lr")
    assert found["fit"]["exponents"]["d"]["value"] == pytest.approx(-0.5)
    assert {(p["learning_rate"], round(p["control"], 9)) for p in found["points"]} == {
        (0.01, 0.225)
    }
    (found,) = series("metric=sqrt(dim) * norm_cv&by=d&lr=0.01")
    assert [point["mean"] for point in found["points"]] == pytest.approx([0.25] * 3)
    best = api.get(f"/v1/sweeps/{sweep}/best?metric=1-knn_accuracy:validation").json()
    assert (best["goal"], best["reported"]) == ("minimize", "1-knn_accuracy")
    assert best["configurations"][0]["config"] == {"d": 64, "learning_rate": 0.01}
    (related,) = api.get("/v1/relation?metric=1-knn_accuracy&against=2*norm_cv").json()["series"]
    assert related["correlation"]["pearson"]["value"] == pytest.approx(1)


def test_rows_and_curves_take_one(service, api, rows):
    sweep = plant(service, spec(seeds=1), lambda p, step: {"norm_cv": 1 + step})
    (row,) = rows("metric=N * norm_cv")
    assert (row["N * norm_cv"], row["control.N * norm_cv"]) == (40, 8)
    curve = api.get(f"/v1/trials/{sweep}-0/metrics?metric=norm_cv - control.norm_cv").json()
    assert [(point["step"], point["value"]) for point in curve["items"]] == [
        (s, s) for s in range(5)
    ]


def test_a_trial_at_which_it_is_undefined_is_left_out_and_counted(service, series):
    plant(service, spec(), lambda p, step: {"norm_cv": p["seed"]})
    (found,) = series("metric=log(norm_cv)&by=d")
    assert (found["points"][0]["seeds"], found["excluded"]["unmeasured"]) == (2, 1)
    assert any("is undefined for some trials" in note for note in found["notes"])


def test_a_sweep_can_aim_at_one(service, api):
    aim = {"name": "log(N) - train.loss", "goal": "maximize", "target": 1}
    document = spec(
        {"lr": [0.1, 0.2, 0.3], "N": 8}, metric=aim, seeds=1, analysers=[], method="bayes"
    )
    document["parameters"]["steps"] = [4, 8, 12, 16]
    sweep = plant(service, document, lambda p, step: {"train.loss": math.log(8) - 1.5})
    counts = api.get(f"/v1/sweeps/{sweep}").json()["trials"]
    assert counts["finished"] == 1 < counts["stopped"]
    assert "log(N) - train.loss" in api.get(f"/v1/sweeps/{sweep}/report").text


def test_a_formula_may_follow_several_parameters_and_each_stays_an_axis(service, series):
    grid = {"d": [4, 16], "N": [16, 64, 256], "lr": "3e-3 * sqrt(N / 64) / log2(d)"}
    for trial in plan(spec(grid, seeds=1)).trials:
        p = trial.parameters
        assert p["learning_rate"] == pytest.approx(3e-3 * (p["N"] / 64) ** 0.5 / math.log2(p["d"]))
    plant(service, spec(grid), lambda p, step: {"norm_cv": p["d"] / p["N"]})
    found = series("metric=norm_cv&by=N")
    assert [(one["fixed"]["d"], len(one["points"])) for one in found] == [(4, 3), (16, 3)]


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("4d", 16),
        ("4 d", 16),
        ("2d^2", 32),
        ("d^2 / 2", 8),
        ("64 / d", 16),
        ("32/d**-1*3/4", 96),
        ("1e1d", 40),
    ],
)
def test_a_multiple_of_a_power_keeps_its_spellings(formula, value):
    assert plan(spec({"N": formula}, seeds=1)).trials[0].parameters["N"] == value
