"""Chunks, workers and paired data, as a spec asks for them."""

import re

import numpy as np
import pytest

from cltheory_core import InvalidInput
from cltheory_core.data.arrays import Arrays
from cltheory_service.cluster.resources import Node
from tests.doubles import plan, plant, spec, submit, work_off

MACHINES = [Node(cpu=4, gpu=2, memory=16 << 30)] * 2


@pytest.mark.parametrize("resources", [{"gpu": 0}, {"gpu": 1}, {"gpu": 0, "workers": 2}])
def test_a_trial_that_does_not_fit_is_told_a_micro_batch_that_does(resources):
    x = np.zeros((20_000, 32, 32, 3), "uint8")

    def planned(**more):
        parameters = {"dataset": "own", "encoder": "resnet18", "N": 16384} | more
        document = {"parameters": parameters, "resources": resources, "analysers": []}
        return plan(document, MACHINES, data)

    data = {"own": Arrays(x, x[:64])}
    with pytest.raises(InvalidInput, match="set micro_batch") as refusal:
        planned()
    chunk = int(re.search(r"micro_batch: (\d+)", str(refusal.value))[1])
    assert (
        planned(micro_batch=chunk).pack_bytes < 13 << 30 < planned(micro_batch=2 * chunk).pack_bytes
    )


@pytest.mark.parametrize(("projector", "chunks"), [("own", [None]), ("mlp", [None, 4])])
def test_chunks_form_their_own_series_only_with_batch_norm(service, series, projector, chunks):
    for parameters in ({"N": [8, 16]}, {"N": [32, 64], "micro_batch": 4}):
        plant(
            service,
            spec(parameters | {"projector": projector}),
            lambda p, _: {"norm_cv": 1 / p["N"]},
        )
    assert [one["fixed"]["micro_batch"] for one in series("metric=norm_cv&by=N")] == chunks


@pytest.mark.parametrize("projector", ["own", "mlp"])
def test_chunks_are_compared_with_no_chunks(api, service, projector):
    document = spec({"projector": projector, "micro_batch": [None, 4]})
    plant(service, document, lambda p, _: {"norm_cv": 1 + (p["micro_batch"] or 0)})
    found = api.get("/v1/compare?metric=norm_cv&between=micro_batch&baseline=null").json()
    assert [point["difference"] for point in found["series"][0]["points"]] == [4]
    assert found["series"][0]["fixed"]["micro_batch"] == 4
    assert len(api.get("/v1/results?micro_batch=null").json()["items"]) == 3
    query = "metric=norm_cv&between=micro_batch&baseline=4&format=svg"
    assert api.get(f"/v1/compare?{query}").status_code == 200


def test_workers_get_a_card_each_and_one_trial_at_a_time_and_change_no_fingerprint():
    alone, team = (plan(spec(resources={"workers": count}), MACHINES) for count in (1, 4))
    assert team.resources.model_dump() == {"cpu": 1, "gpu": 1, "workers": 4}
    assert [trial.pack for trial in team.trials] == [0, 1, 2]
    assert [t.fingerprint for t in team.trials] == [t.fingerprint for t in alone.trials]
    idle = plan(spec({"micro_batch": 4}, resources={"workers": 4}), MACHINES)
    assert "fewer chunks than workers" in idle.warnings[0]


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        ({"workers": 5}, "room for 4 with 1 CPUs and 1 GPUs"),
        ({"workers": 3, "cpu": 3, "gpu": 0}, "room for 2"),
        ({"workers": 2, "gpu": 0.5}, "cannot share a GPU"),
        ({"gpu": 2}, "set resources.workers"),
    ],
)
def test_workers_that_no_cluster_could_place_are_refused(resources, words):
    with pytest.raises(InvalidInput, match=words):
        plan(spec(resources=resources), MACHINES)


def test_workers_on_one_node_share_its_memory():
    def planned(nodes):
        document = spec({"encoder": "mlp", "mlp.width": 16384}, resources={"workers": 2})
        return plan(document, [Node(cpu=2, gpu=0, memory=6 << 30)] * nodes)

    assert planned(2).pack_bytes > 4 << 30
    with pytest.raises(InvalidInput, match=r"no node has more than 3\.0 for each of 2 workers"):
        planned(1)


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"projector": "mlp", "N": [4, 8], "micro_batch": 8}, "BatchNorm's batch still changes"),
        ({"objective": "moco"}, "32 keys leave a queue of 4,096 partly random"),
    ],
)
def test_what_would_mislead_gets_a_warning(parameters, words):
    assert words in " ".join(plan(spec(parameters, analysers=[])).warnings)


def test_a_second_tower_that_collapses_alone_raises_the_alarm(api, service):
    document = {"parameters": {"objective": "clip"}, "metric": {"name": "rankme:tower2"}}
    sweep = plant(service, document, lambda p, step: {"collapsed": 0, "collapsed:tower2": step > 0})
    assert "second tower&#39;s embedding" in api.get(f"/v1/sweeps/{sweep}/report").text
    with pytest.raises(InvalidInput, match="no trial measures rankme:tower2"):
        plan(document | {"parameters": {}})


def test_uploaded_pairs_train_two_towers_by_default(api, service, rows, series, npz):
    x = np.random.default_rng(0).normal(size=(300, 7))
    content = npz(x_train=x[:, :4], x2_train=x[:, 2:]).read_bytes()
    assert api.put("/v1/datasets/pairs", content=content).json()["widths"] == [4, 5]
    parameters = {"dataset": "pairs", "d": [2, 3], "N": 8, "steps": 2, "encoder": "linear"}
    document = {"parameters": parameters, "analysers": ["retrieval", "spectrum"], "seeds": 1}
    sweep = work_off(service, submit(service, document)).id
    assert [(row["objective"], row["gallery_size"]) for row in rows()] == [("clip", 60)] * 2
    (found,) = series("metric=rankme:tower2&by=d")
    expected = [(row["rankme:tower2"], row["null_rankme:tower2"]) for row in rows()]
    assert [(point["mean"], point["theory"]) for point in found["points"]] == expected
    assert api.get(f"/v1/sweeps/{sweep}/claims").json()["items"] == []
    assert "modality_gap" in api.get(f"/v1/sweeps/{sweep}/report").text
