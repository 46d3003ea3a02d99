import pytest

from tests.doubles import submit, work_off

SPEC = {"parameters": {"dataset": "tints", "d": 4, "N": 8, "steps": 2}, "seeds": 1}


@pytest.mark.contract
def test_an_upload_is_listed_and_trains_with_the_analysers_that_suit(api, lab, npz, images):
    response = api.put("/v1/datasets/tints", content=npz(**images).read_bytes())
    upload = response.json()
    assert (response.status_code, upload["shape"], upload["classes"]) == (201, [3, 8, 8], 3)
    assert api.get("/v1/datasets").json()["items"] == [upload]
    work_off(lab, submit(lab, SPEC))
    (row,) = api.get("/v1/results?augmentation=crop+flip+colour_jitter+grey").json()["items"]
    assert (row["encoder"], row["data_hash"]) == ("cnn", upload["data_hash"])
    assert row["knn_accuracy"] > 0.9


def test_new_content_under_a_name_leaves_earlier_sweeps_their_data(api, lab, npz, images):
    api.put("/v1/datasets/tints", content=npz(**images).read_bytes())
    earlier = submit(lab, SPEC)
    mislabelled = npz(**images | {"y_test": (images["y_test"] + 1) % 3})
    assert api.put("/v1/datasets/tints", content=mislabelled.read_bytes()).status_code == 200
    for sweep in (earlier, submit(lab, SPEC)):
        work_off(lab, sweep)
    old, new = api.get("/v1/scaling?metric=knn_accuracy&by=d").json()["series"]
    assert old["points"][0]["mean"] > 0.9 > 0.1 > new["points"][0]["mean"]


@pytest.mark.parametrize("name", ["=1+1", "a.b", "Gaussian", "encoder", "x" * 65])
def test_a_name_that_could_be_mistaken_is_refused(api, npz, images, name):
    problem = api.put(f"/v1/datasets/{name}", content=npz(**images).read_bytes()).json()
    assert (problem["status"], problem["errors"][0]["field"]) == (422, "name")


def test_a_refused_upload_leaves_nothing_behind(api, lab):
    assert "not a whole .npz" in api.put("/v1/datasets/a", content=b"a,b\n1,2\n").json()["detail"]
    lab.archive.datasets.max_bytes = 10
    assert api.put("/v1/datasets/a", content=iter([b"x" * 8] * 2)).status_code == 413
    assert api.get("/v1/datasets").json()["items"] == list(lab.archive.home.cache.iterdir()) == []
