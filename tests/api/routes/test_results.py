import io
from statistics import fmean
from xml.etree import ElementTree

import pandas as pd
import pytest
from PIL import Image

from cltheory_core.theory.infonce import gaussian_norm_cv
from tests.doubles import QUICK, spec, submit


def test_a_row_has_parameters_as_the_spec_named_them_results_and_controls(ran, rows):
    ran({"encoder": "mlp", "encoder.width": 8}, seeds=1)
    (row,) = rows()
    assert (row["encoder.width"], row["mlp.width"], row["dataset.dim"]) == (8, 8, 32)
    assert row["norm_cv"] != row["control.norm_cv"] == rows("step=0")[0]["norm_cv"]
    assert rows("step=2")[0]["train.loss"] != row["train.loss"]
    assert "norm_cv" not in rows("layer=features")[0]


def test_filters_take_any_spelling_and_several_values(ran, rows):
    ran({"d": [4, 8, 16], "temperature": [0.5, 1]}, seeds=1, analysers=[])
    assert [row["d"] for row in rows("infonce.temperature=5e-1&d=4&d=16.0")] == [4, 16]
    assert (len(rows("encoder=linear&state=finished&seed=0")), rows("mlp.width=256")) == (6, [])


@pytest.mark.parametrize(
    ("query", "advice"),
    [
        ("results?temprature=1", "did you mean temperature?"),
        ("results?d=4,8", "repeat the filter"),
        ("results?temperature=abc", "valid number"),
        ("results?state=finshed", "'finished'"),
        ("results?encoder=lienar", "did you mean linear?"),
        ("sweeps?state=running", "state: unknown"),
        ("results?metric=loss", "metric: unknown"),
        ("scaling?metric=norm_cv&metric=alignment&by=d", "give it once"),
        ("results?format=xls", "'csv'"),
        ("scaling?metric=normcv&by=d", "did you mean norm_cv?"),
        ("scaling?metric=norm_cv&by=n", "did you mean N?"),
        ("scaling?metric=norm_cv&by=d,d", "d, N or d,N"),
        ("scaling?by=d", "metric: is missing"),
    ],
)
def test_a_bad_query_is_a_422_with_advice(api, query, advice):
    problem = api.get(f"/v1/{query}").json()
    assert problem["status"] == 422
    assert advice in problem["detail"]


@pytest.mark.contract
def test_csv_and_parquet_hold_exactly_what_json_does(api, ran, rows):
    ran({"encoder": ["linear", "mlp"], "temperature": [0.5, 1e-45]}, seeds=1)
    csv, parquet = (
        io.BytesIO(api.get(f"/v1/results?format={f}").content) for f in ("csv", "parquet")
    )
    types = {"gaussian_channel.scales": str}  # A CSV cannot say that its "1" is text.
    for frame in (
        pd.read_csv(csv, float_precision="round_trip", dtype=types),
        pd.read_parquet(parquet),
    ):
        for (_, found), row in zip(frame.iterrows(), rows(), strict=True):
            row = {name: value for name, value in row.items() if value not in (None, "")}
            scalars = {name: value for name, value in row.items() if not isinstance(value, list)}
            assert found[list(scalars)].to_dict() == scalars
            assert {name for name, value in found.dropna().items() if str(value)} == set(row)


def test_scaling_gives_each_cells_mean_control_and_theory(ran, rows, series):
    ran({"d": [4, 8, 16], "N": [8, 16]})
    small, large = series("metric=norm_cv&by=d")
    assert (small["fixed"]["N"], large["fixed"]["N"]) == (8, 16)
    point, cell = large["points"][1], rows("d=8&N=16")
    assert (point["d"], point["seeds"], point["theory"]) == (
        8,
        3,
        pytest.approx(gaussian_norm_cv(8)),
    )
    assert point["ci"][0] < point["mean"] == fmean(row["norm_cv"] for row in cell) < point["ci"][1]
    assert point["control"] == fmean(row["control.norm_cv"] for row in cell)
    assert large["theory"]["exponents"] == {"d": -0.5}
    (both,) = series("metric=loss_bias&by=d,N")
    assert both["fit"]["exponents"]["N"]["value"] == pytest.approx(-1, abs=0.15)
    assert (len(both["points"]), both["theory"]["exponents"]) == (6, {"N": -1})


def test_a_diverged_trial_has_no_result_and_harms_no_fit(ran, rows, series):
    clean = ran({"d": [4, 8, 16]})
    sick = ran(
        {"d": [4, 8, 16, 32]}, overrides=[{"when": {"d": 32}, "set": {"learning_rate": 1e30}}]
    )
    assert not any("norm_cv" in row or "train.loss" in row for row in rows("state=diverged"))
    (expected,), (found,) = (series(f"metric=norm_cv&by=d&sweep={s}") for s in (clean, sick))
    assert (found["fit"], found["excluded"]) == (expected["fit"], {"diverged": 3})


@pytest.mark.contract
def test_across_sweeps_cells_join_and_a_repeat_counts_once(service, ran, series):
    ran({"d": [4, 8]})
    ran({"d": [8, 16]})
    submit(service, spec({"d": [16, 32]}))
    (found,) = series("metric=norm_cv&by=d")
    assert [(point["d"], point["seeds"]) for point in found["points"]] == [(4, 3), (8, 3), (16, 3)]
    assert found["excluded"] == {"diverged": 0, "queued": 3}
    assert any("provisional" in note for note in found["notes"])


def test_other_analyser_options_or_numerics_are_never_pooled(ran, series, monkeypatch):
    ran()
    ran(analysers=[{"gaussianity": {"samples": 64}}])
    for module in ("cltheory_core.config", "cltheory_service.spec.plan"):
        monkeypatch.setattr(f"{module}.NUMERICS_VERSION", 99)
    ran()
    fixed = [one["fixed"] for one in series("metric=anderson_pass&by=d")]
    assert [f["gaussianity.samples"] for f in fixed] == [512, 64, 512]
    assert [f["numerics_version"] == 99 for f in fixed] == [False, False, True]


def test_a_parameter_that_the_spec_ties_to_the_axis_varies_in_the_series(ran, series):
    ran({"d": [4, 8, 16]}, overrides=[{"when": {"d": d}, "set": {"N": 4 * d}} for d in (4, 8, 16)])
    (along,) = series("metric=loss_sd&by=d")
    assert [(point["d"], point["N"]) for point in along["points"]] == [(4, 16), (8, 32), (16, 64)]
    assert "ties N" in along["notes"][-1]
    (both,) = series("metric=loss_sd&by=d,N")
    assert (both["fit"], "collinear" in both["notes"][0]) == (None, True)


def test_a_tied_parameter_that_is_also_swept_is_not_pooled(ran, series):
    ran({"d": [4, 8], "N": [8, 16]}, overrides=[{"when": {"d": 8}, "set": {"N": 32}}])
    assert sorted(one["fixed"]["N"] for one in series("metric=norm_cv&by=d")) == [8, 16, 32]


def test_no_bound_is_given_where_eta2_is_unknown(ran, series):
    ran({"dataset": ["gaussian", "laplace"]})
    known, unknown = (one["points"][0] for one in series("metric=alignment&by=d"))
    assert (known["theory"], unknown["theory"]) == (pytest.approx(0.5, abs=0.01), None)
    assert series("metric=alignment_bound&by=d")[1]["excluded"]["unmeasured"] == 3


@pytest.mark.parametrize(
    "query",
    ["excess_kurtosis&by=d,N", "train.loss&by=N", "uniformity_gap&by=d", "knn_accuracy&by=d"],
)
def test_any_answer_can_be_drawn(api, ran, query):
    ran({"d": [4, 8], "N": [8, 16]}, seeds=2)
    png, svg = (api.get(f"/v1/scaling?metric={query}&format={f}").content for f in ("png", "svg"))
    assert Image.open(io.BytesIO(png)).convert("L").getextrema()[0] < 128
    assert ElementTree.fromstring(svg).tag.endswith("svg")


def test_sweeps_with_different_ties_keep_their_own_series(ran, series):
    for ratio in (4, 8):
        overrides = [{"when": {"d": d}, "set": {"N": ratio * d}} for d in (4, 8)]
        overrides += [{"when": {"N": 32}, "set": {"learning_rate": 0.01}}]
        ran({"d": [4, 8]}, overrides=overrides, analysers=[])
    found = [
        [(p["N"], p["learning_rate"]) for p in s["points"]]
        for s in series("metric=train.loss&by=d")
    ]
    assert found == [[(16, 0.001), (32, 0.01)], [(32, 0.01), (64, 0.001)]]


def test_unrelated_ties_of_two_sweeps_are_not_pooled(ran, series):
    for small, rate in ((4, 0.01), (16, 0.5)):
        overrides = [{"when": {"d": small}, "set": {"learning_rate": rate}}]
        ran({"d": [small, 2 * small]}, overrides=overrides, analysers=[])
    assert [len(one["points"]) for one in series("metric=train.loss&by=d")] == [2, 2]


def test_a_series_says_where_its_theory_does_not_apply(ran, series):
    ran({"encoder": "mlp", "dataset.dim": 6, "d": [4, 5, 8]})
    assert "d = 8 is more than the 6 dimensions" in "".join(
        series("metric=norm_cv&by=d")[0]["notes"]
    )


def test_the_control_has_a_fit_unless_it_scatters_about_zero(ran, rows, series):
    ran({"d": [4, 8, 16]}, seeds=8, analysers=[{"alignment": {"samples": 32}}, QUICK[0]])
    (before,) = series("metric=norm_cv&by=d&step=0")
    assert series("metric=norm_cv&by=d")[0]["control_fit"] == before["fit"] is not None
    gaps = [row["control.uniformity_gap"] for row in rows()]
    assert min(gaps) < 0 < max(gaps)
    assert series("metric=uniformity_gap&by=d")[0]["control_fit"] is None


def test_an_export_in_many_batches_has_the_columns_that_only_late_rows_bring(ran, api, monkeypatch):
    monkeypatch.setattr("cltheory_service.results.export._ROWS_AT_A_TIME", 2)
    ran(seeds=3, analysers=[]), ran({"encoder": "mlp", "mlp.width": 8}, seeds=2, analyse_at=[2])
    for ending, read in (("csv", pd.read_csv), ("parquet", pd.read_parquet)):
        frame = read(io.BytesIO(api.get(f"/v1/results?format={ending}").content))
        assert frame["norm_cv"].notna().tolist() == [False] * 3 + [True] * 2
    assert (frame["mlp.width"].dtype, list(frame["gaussianity.steps"][4])) == ("Int64", [2])
