"""A copy must be what training again would have given."""

import pytest

from cltheory_service.cluster.resources import Node
from tests.doubles import QUICK, spec, submit, work_off

OWN = ("trial_id", "sweep_id", "reused_from")


@pytest.fixture
def results(rows):
    return lambda sweep: [
        {name: value for name, value in row.items() if name not in OWN}
        for row in rows(f"sweep={sweep}")
    ]


@pytest.fixture
def counts(api):
    def of(sweep):
        found = api.get(f"/v1/sweeps/{sweep}").json()
        return found["state"], found["trials"]["reused"], found["analyses"]["finished"]

    return of


@pytest.mark.parametrize(
    ("parameters", "fields", "reused", "analysed"),
    [
        ({}, {}, 1, 0),
        ({}, {"analysers": QUICK[1:]}, 1, 0),
        ({}, {"analysers": [*QUICK, {"eta2": {"samples": 64}}]}, 1, 1),
        ({}, {"analysers": [{"gaussianity": {"samples": 256}}]}, 1, 1),
        ({}, {"analyse_at": [2]}, 0, 0),
        ({"log_points": 2}, {}, 0, 0),
        ({"temperature": 0.4}, {}, 0, 0),
        ({}, {"reuse": False}, 0, 0),
    ],
    ids=["same", "fewer", "more", "other options", "mid-training", "curves", "other trial", "off"],
)
def test_a_copy_equals_a_fresh_run(ran, api, results, counts, parameters, fields, reused, analysed):
    ran(seeds=1)
    second = ran(parameters, seeds=1, **fields)
    fresh = ran(parameters, seeds=1, **fields | {"reuse": False})
    assert (counts(second), results(second)) == (("finished", reused, analysed), results(fresh))
    points = (api.get(f"/v1/trials/{s}-0/metrics").json()["items"] for s in (second, fresh))
    assert sorted(map(str, next(points))) == sorted(map(str, next(points)))


def test_a_dry_run_counts_the_copies_and_packs_only_the_rest(ran, api):
    ran(seeds=2)
    plan = api.post("/v1/sweeps?dry_run=true", json=spec(seeds=3)).json()
    assert (plan["trials"]["total"], plan["trials"]["reused"], plan["packs"]) == (3, 2, 1)
    assert 0 < plan["memory_bytes"] < 1 << 20


def test_a_copy_names_its_original_counts_once_and_outlives_it(ran, api, series):
    original, copy = ran(seeds=1), ran(seeds=1)
    assert series("metric=norm_cv&by=d")[0]["points"][0]["seeds"] == 1
    paths = ("artifacts/weights.safetensors", "figures")
    before = [api.get(f"/v1/trials/{original}-0/{path}").content for path in paths]
    api.delete(f"/v1/sweeps/{original}")
    assert [api.get(f"/v1/trials/{copy}-0/{path}").content for path in paths] == before
    trial = api.get(f"/v1/trials/{copy}-0").json()
    assert trial["reused_from"] == trial["provenance"]["trained_as"] == f"{original}-0"


@pytest.mark.parametrize("fate", ["deleted", "damaged"])
def test_a_trial_trains_after_all_if_its_original_is_lost(service, ran, results, counts, fate):
    original = ran(seeds=1)
    expected, second = results(original), submit(service, spec(seeds=1))
    if fate == "deleted":
        service.delete(original)
    else:
        service.state.storage.save(f"trials/{original}-0/1/weights.safetensors", b"?")
    work_off(service, second)
    assert (counts(second.id), results(second.id)) == (("finished", 0, 0), expected)


def test_new_content_under_an_old_name_is_not_reused(service, counts, npz, images):
    document = {"parameters": {"dataset": "mine", "N": 8, "steps": 1}, "seeds": 1, "analysers": []}
    reused = []
    for pixels in (images["x_train"], images["x_train"] // 2, images["x_train"]):
        service.state.datasets.add("mine", npz(**images | {"x_train": pixels}))
        reused.append(counts(work_off(service, submit(service, document)).id)[1])
    assert reused == [0, 0, 1]


def test_a_trial_from_a_cpu_does_not_stand_in_for_one_on_a_gpu(api, service, ran):
    ran(seeds=1)
    service.cluster.machines = [Node(cpu=2, gpu=1)]
    plans = (spec(seeds=1, resources={"gpu": gpu}) for gpu in (0, 1))
    reused = [api.post("/v1/sweeps?dry_run=true", json=p).json()["trials"]["reused"] for p in plans]
    assert reused == [1, 0]
