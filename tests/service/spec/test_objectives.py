"""Sweeps across objectives and recipes, from the spec to the stored results."""

import io

import numpy as np
import pandas as pd
import pytest

from cltheory_service.store import sweeps
from tests.doubles import plant, spec, submit, work_off

VJE = {"objective": "vje", "encoder": "mlp", "mlp.width": 8}


def test_one_spec_sweeps_across_objectives_and_each_keeps_only_its_own_options(ran, rows):
    names = ["infonce", "vje", "simsiam", "byol", "vicreg", "barlow_twins", "sigreg"]
    grid = {"objective": names, "temperature": [0.2, 0.5], "vje.beta": [0.5, 1]}
    found = rows(f"sweep={ran(grid, seeds=1, analysers={'alignment': {'samples': 64}})}")
    assert sorted(row["objective"] for row in found) == sorted([*names, "infonce", "vje"])
    assert {row["state"] for row in found} == {"finished"}
    assert len({row["alignment"] for row in found}) == 9
    assert len({row["control.alignment"] for row in found}) == 1


def test_an_option_without_effect_is_dropped_and_its_duplicates_merge(api):
    def planned(parameters):
        return api.post("/v1/sweeps?dry_run=true", json=spec(parameters, seeds=1))

    grid = {"optimizer": ["adam", "sgd"], "nesterov": [False, True]}
    assert planned(grid).json()["trials"]["total"] == 3
    assert "no trial uses it" in planned({"nesterov": True}).text


def test_nu_may_be_infinite_in_a_spec_and_a_filter_where_no_other_number_may(api, service, rows):
    text = "{seeds: 1, analysers: [], parameters: {objective: vje, steps: 1, %s}}"
    sweep = work_off(service, service.submit((text % "vje.nu: [1, 4, .inf, inf]").encode()))
    assert [row["vje.nu"] for row in rows()] == [1, 4, "inf"]
    for kind, read in (("parquet", pd.read_parquet), ("csv", pd.read_csv)):
        exported = read(io.BytesIO(api.get(f"/v1/results?format={kind}").content))
        assert exported["vje.nu"].tolist() == [1, 4, np.inf]
    assert [row["state"] for row in rows("vje.nu=inf")] == ["finished"]
    answer = api.get(f"/v1/scaling?sweep={sweep.id}&metric=train.kl&by=vje.nu").json()
    assert [point["vje.nu"] for point in answer["series"][0]["points"]] == [1, 4]
    assert "1 of the trials have no numeric vje.nu" in answer["notes"]
    assert work_off(service, service.submit((text % "vje.nu: inf").encode())).id
    refused = api.post("/v1/sweeps", content=text % "learning_rate: .inf")
    assert (refused.status_code, "finite" in refused.text) == (422, True)


@pytest.mark.parametrize(
    ("grid", "metric", "scales"),
    [
        ({"objective": "vje", "vje.nu": [1, 4], "d": [4, 8]}, "train.nll", "d and vje.nu"),
        ({"objective": "vicreg", "vicreg.variance": [1, 25]}, "train.loss", "vicreg.variance"),
        ({"objective": "byol", "byol.target_momentum": [0.9, 1], "N": [4, 8]}, "train.loss", ""),
    ],
)
def test_a_loss_ranks_nothing_across_what_sets_its_scale(api, service, grid, metric, scales):
    sweep = plant(service, spec(grid, analysers=[]), lambda p, step: {metric: 1.0})
    answer = api.get(f"/v1/sweeps/{sweep}/best?metric={metric}&goal=minimize")
    assert (answer.status_code, scales in answer.text) == (422 if scales else 200, True)


def test_a_sweep_of_no_steps_finishes_with_its_controls_as_its_results(api, service, rows):
    sweep = submit(service, spec({"steps": 0}, seeds=2))
    assert api.get(f"/v1/sweeps/{sweep.id}").json()["state"] == "queued"
    work_off(service, sweep)
    assert api.get(f"/v1/sweeps/{sweep.id}").json()["trials"]["finished"] == 2
    assert [row["norm_cv"] for row in rows()] == [row["control.norm_cv"] for row in rows()]
    assert "norm_cv" in api.get(f"/v1/sweeps/{sweep.id}/report").text


@pytest.fixture
def upload(api):
    def put(name, scale):
        x, file = np.random.default_rng(0).standard_normal((320, 32)), io.BytesIO()
        np.savez(file, x_train=scale * x)
        return api.put(f"/v1/datasets/{name}", content=file.getvalue()).json()["data_hash"]

    return put


def test_uploaded_outliers_keep_their_content_though_their_name_gets_another(
    api, service, rows, upload
):
    first = upload("far", 100)
    analysers = {"posterior": {"outliers": "far", "samples": 64}}
    sweep = submit(service, spec(VJE, seeds=1, analysers=analysers))
    second = upload("far", 1)
    work_off(service, sweep)
    (row,) = rows()
    assert row["posterior.outliers"] == f"far@{first}"
    assert row["posterior_ood_auroc"] > 0.95

    request = {"analysers": [analysers], "replace": True}
    api.post(f"/v1/sweeps/{sweep.id}/analyse", json=request).raise_for_status()
    work_off(service, sweeps.get(service.db, sweep.id))
    (row,) = rows()
    assert row["posterior.outliers"] == f"far@{second}"
    assert row["posterior_ood_auroc"] == pytest.approx(0.5, abs=0.15)

    refused = api.post("/v1/sweeps", json=spec(VJE, analysers={"posterior": {"outliers": "fat"}}))
    assert (refused.status_code, "did you mean far?" in refused.text) == (422, True)
