"""Analysers on both sides of the projector, trials of no steps, and collapses."""

import io
from types import SimpleNamespace

import pandas as pd
import pytest

from cltheory_api.cli.tables import print_collapses, print_summary
from cltheory_core import configure, train
from cltheory_core.theory.infonce import gaussian_norm_cv
from cltheory_service.mirror.runs import _metrics
from cltheory_service.store import scores, sweeps, trials
from tests.doubles import plant, spec, work_off

MLP = {"encoder": "mlp", "mlp.width": 12, "mlp.depth": 1}
BOTH = {"samples": 64, "both_layers": True}


def test_the_features_measure_as_the_same_network_without_a_projector_does():
    base = MLP | {"dataset": "gaussian_mixture", "dataset.components": 3, "steps": 0}
    names = ("spectrum", "alignment", "probe")
    both, plain, bare = (
        train([configure(base | more)], analysers=dict.fromkeys(names, options))[0].metrics
        for more, options in (
            ({"d": 2}, BOTH),
            ({"d": 2}, {"samples": 64}),
            ({"d": 12, "projector": "none"}, {"samples": 64}),
        )
    )
    assert plain.items() <= both.items()
    for name in ("rankme", "null_rankme", "uniformity_gap"):
        assert both[f"{name}:features"] == pytest.approx(bare[name]) != both[name]
    assert both["knn_accuracy:embedding"] < both["knn_accuracy"]


def test_what_cannot_be_measured_on_the_features_is_withheld_with_a_note():
    config = configure(MLP | {"mlp.width": 32, "objective": "vje", "d": 8, "steps": 0})
    (result,) = train([config], analysers={"posterior": BOTH, "gaussian_model": BOTH})
    assert {m.layer for m in result.measurements} == {"embedding"}
    assert "on the features: all of posterior is withheld" in "".join(result.notes)
    assert "128 training samples for d = 32" in "".join(result.notes)


def test_a_law_in_d_is_not_applied_to_features_of_another_width(api, ran, rows, series):
    sweep = ran(MLP | {"d": [4, 8]}, seeds=1, analysers=[{"gaussianity": BOTH}])
    (own,) = series("metric=norm_cv&by=d")
    assert [p["theory"] for p in own["points"]] == [gaussian_norm_cv(4), gaussian_norm_cv(8)]
    for query in ("metric=norm_cv&layer=features", "metric=norm_cv:features"):
        (other,) = series(f"{query}&by=d&predict=64")
        assert [p["theory"] for p in other["points"]] == [gaussian_norm_cv(12)] * 2
        assert (other["theory"]["exponents"], other["predictions"][0]["theory"]) == ({}, None)
        assert other["points"][0]["mean"] == rows()[0]["norm_cv:features"]
    table = pd.read_csv(io.BytesIO(api.get("/v1/results?format=csv").content))
    assert (table["control.norm_cv:features"] != table["control.norm_cv"]).all()
    points = api.get(f"/v1/trials/{sweep}-0/metrics?metric=norm_cv&layer=features").json()["items"]
    assert points[-1]["value"] == rows("layer=features")[0]["norm_cv"]


def test_the_other_layer_is_added_later_and_moves_no_score_curve_or_series(
    api, service, ran, series
):
    aim = {"name": "rankme", "goal": "maximize"}
    sweep = ran(MLP, seeds=1, metric=aim, analysers=[{"spectrum": {"samples": 64}}])
    trial = f"{sweep}-0"

    def seen():
        final = scores.final(service.db, sweeps.get(service.db, sweep))
        return final, trials.curves(service.db, [trial], "rankme"), series("metric=rankme&by=d")

    before = seen()
    assert not trials.get(service.db, trial).analysers["spectrum"]["both_layers"]
    request = {"analysers": [{"spectrum": {"both_layers": True}}]}
    api.post(f"/v1/sweeps/{sweep}/analyse", json=request).raise_for_status()
    work_off(service, sweeps.get(service.db, sweep))
    assert seen() == before
    assert "On the features: RankMe" in api.get(f"/v1/sweeps/{sweep}/report").text


def test_a_trial_of_no_steps_has_results_and_each_layer_its_own_key_in_mlflow(service, ran, series):
    trial = ran(MLP | {"steps": 0}, seeds=1, analysers=[{"spectrum": BOTH}]) + "-0"
    delivery = SimpleNamespace(
        trial=trials.get(service.db, trial), points=trials.points(service.db, trial)
    )
    keys = [metric.key for metric in _metrics(delivery)]
    assert len(keys) == len(set(keys))
    assert {"rankme", "control.rankme", "rankme:features", "control.rankme:features"} <= {*keys}
    assert "take no steps" in "".join(series("metric=rankme&by=d")[0]["notes"])


def test_a_collapse_heads_the_report_and_is_noted_on_its_series(api, service, series, capsys):
    def measure(p, step):
        fallen = bool(step) and p["d"] == 8 and p["seed"] > 0
        return {"collapsed": float(fallen), "embedding_spread": 0.003 if fallen else 1, "rankme": 2}

    sweep = plant(service, spec({"d": [4, 8]}, analysers=["spectrum"]), measure)
    page = api.get(f"/sweeps/{sweep}").text
    top = page[page.index('id="collapse"') : page.index('id="metric-')]
    assert ("d=8" in top, "2 of 3" in top, "0.003" in top, "d=4" in top) == (True,) * 3 + (False,)
    note = "collapsed: 2 of 6 trials (d=8), which still count"
    assert series("metric=rankme&by=d")[0]["notes"].count(note) == 1
    assert "collapsed" not in "".join(series("metric=rankme&by=N&d=4")[0]["notes"])
    report = service.state.reports.of(sweep)
    print_summary([section.answer for section in report.metrics])
    print_collapses(report.collapses)
    printed = capsys.readouterr().out
    assert (f"warning: {note}" in printed, "2 of 3" in printed) == (True, True)
